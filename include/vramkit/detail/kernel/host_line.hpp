#pragma once

#include <vramkit/detail/kernel/free_chunks.hpp>

VRAMKIT_NAMESPACE_BEGIN
namespace detail::kernel {

/// The device's end of the mailbox. One thread at a time has the turn, for one look at it. Nobody
/// queues for the turn, and nobody waits while holding it.
class host_line {
 public:
  VRAMKIT_ANYWHERE host_line(heap_records& all, mailbox& mail)
      : all_{&all}, record_{&all.growth}, mail_{&mail} {}

  VRAMKIT_ANYWHERE word turn() const { return load(all_->turn.value); }
  VRAMKIT_ANYWHERE word adopted_grants() const { return load<acquire>(record_->adopted_grants); }

  /// One step towards `run` adjacent chunks, for a thread that has waited since turn `since` and
  /// has searched in vain with `searched` grants adopted. Says why, if they will not come.
  VRAMKIT_ANYWHERE failure ask(unsigned run, word since, word searched) const {
    if (const word mine = begin_turn()) {
      const bool is_answered = read_mail();
      if (adopted_grants() == searched && verdict_for(run, since) == failure::none) {
        press(run, mine, is_answered);
      }
      end_turn(mine);
    }
    return verdict_for(run, since);
  }

  /// Asks for more before anyone has to wait for it.
  VRAMKIT_ANYWHERE void look_ahead() const {
    if (!runs_low() || load(all_->grows) == 0 || now_ns() < load(record_->quiet_until_ns)) {
      return;
    }
    if (const word mine = begin_turn()) {
      if (read_mail() && runs_low()) {
        post(0, mine);
      }
      store(record_->quiet_until_ns, now_ns() + look_ahead_interval_ns);
      end_turn(mine);
    }
  }

  /// Turns what the host has mapped into free chunks. New pages hold anything, and the host cannot
  /// clear them under a running kernel, so their records are cleared here.
  VRAMKIT_ANYWHERE void adopt_grants() const {
    const word count = receive(mail_->grant_count);
    for (word index = adopted_grants(); index < count; ++index) {
      const chunk_run run = unpack_grant(receive(grant_at(*mail_, index)));
      const unsigned end = run.first + run.count;
      if (end > load(record_->end_chunk)) {
        clear_regions(divide_up(end, region_chunks));
        store(record_->end_chunk, end);
      }
      add(record_->backed_chunks, run.count);
      free_chunks{*all_}.give(run);
      store<release>(record_->adopted_grants, index + 1);
    }
  }

 private:
  static constexpr word look_ahead_interval_ns = 200'000;

  /// 0 if another thread has it.
  VRAMKIT_ANYWHERE word begin_turn() const {
    const word seen = turn();
    return seen % 2 == 0 && replace(all_->turn.value, seen, seen + 1) ? seen + 1 : 0;
  }
  VRAMKIT_ANYWHERE void end_turn(word mine) const { store<release>(all_->turn.value, mine + 1); }

  VRAMKIT_ANYWHERE bool runs_low() const {
    const word low_water = lesser<word>(load(record_->backed_chunks) / 64, 128) + 16;
    return free_chunks{*all_}.count() < static_cast<std::int64_t>(low_water);
  }

  /// False while a request is open.
  VRAMKIT_ANYWHERE bool read_mail() const {
    const word answered = receive(mail_->answered);
    adopt_grants();
    if (answered != load(record_->answered)) {
      store(record_->answered, answered);
      const auto cause = static_cast<failure>(receive(mail_->refusal));
      if (const word run = load(record_->asked_run); cause != failure::none && run != 0) {
        pronounce(cause, run, load(record_->asked_in_turn));
      }
    }
    return answered == load(record_->asked);
  }

  VRAMKIT_ANYWHERE void press(unsigned run, word mine, bool is_answered) const {
    if (load(all_->grows) == 0) {
      pronounce(failure::growth_is_off, 1, mine);
    } else if (is_answered) {
      post(run, mine);
    } else if (now_ns() > load(record_->asked_at_ns) + load(all_->patience_ns)) {
      // Counted from the request, so that later threads do not each wait for a silent host again.
      pronounce(failure::timed_out, 1, mine);
    } else {
      send<relaxed>(mail_->wanted_chunks, load(all_->wanted_chunks.value));
    }
  }

  VRAMKIT_ANYWHERE void post(unsigned run, word mine) const {
    const auto end = static_cast<unsigned>(load(record_->end_chunk));
    const word serial = load(record_->asked) + 1;
    store(record_->asked, serial);
    store(record_->asked_at_ns, now_ns());
    store(record_->asked_in_turn, mine);
    store(record_->asked_run, run);
    send<relaxed>(mail_->seen_grants, adopted_grants());
    send<relaxed>(mail_->wanted_chunks, load(all_->wanted_chunks.value));
    send<relaxed>(mail_->run_chunks, run);
    send<relaxed>(mail_->tail_chunks, run > 1 ? free_chunks{*all_}.count_below(end, run - 1) : 0);
    send(mail_->asked, serial);
  }

  /// Binds the threads that need at least `run` and were waiting before `turn`. Those that came
  /// later ask anew, since room may have been made.
  VRAMKIT_ANYWHERE void pronounce(failure cause, word run, word turn) const {
    store(record_->verdict, turn << 20U | run << 4U | static_cast<word>(cause));
  }

  VRAMKIT_ANYWHERE failure verdict_for(unsigned run, word since) const {
    const word verdict = load(record_->verdict);
    const bool binds = verdict >> 20U > since && (verdict >> 4U & low_bits(16)) <= run;
    return binds ? static_cast<failure>(verdict & low_bits(4)) : failure::none;
  }

  VRAMKIT_ANYWHERE void clear_regions(unsigned count) const {
    for (auto index = static_cast<unsigned>(load(all_->region_count)); index < count; ++index) {
      region& fresh = region_at(*all_, index);
      for (word& state : fresh.states) {
        state = 0;
      }
      for (word& leaf : fresh.leaves) {
        leaf = 0;
      }
    }
    store<release>(all_->region_count, count);
  }

  heap_records* all_;
  growth_record* record_;
  mailbox* mail_;
};

}  // namespace detail::kernel
VRAMKIT_NAMESPACE_END
