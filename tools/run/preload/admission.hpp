#pragma once

#include "run/preload/pooled_malloc.hpp"
#include "run/preload/program_pools.hpp"
#include "run/preload/watched_card.hpp"

#include <vramkit/detail/ledger/make_room.hpp>

#include <chrono>
#include <functional>
#include <string>
#include <thread>

namespace vramkit_run {

/// The most that a call may add to the row.
struct need {
  std::size_t bytes = 0;
  /// Reads as "an array".
  const char* what = "";
  /// What must still be left afterwards, for code that loads and cannot be refused.
  std::size_t spare_bytes = vramkit::detail::device_ledger::limit_margin_bytes;
  /// Says how much it is by now, where others' calls or a trim can change that.
  std::function<std::size_t()> recount = nullptr;

  static need that_changes(const char* what, std::function<std::size_t()> recount) {
    need made{recount(), what};
    made.recount = std::move(recount);
    return made;
  }
};

/// The end of a line about the limit.
inline std::string holdings_on(const watched_card& card) {
  using vramkit::detail::format_bytes;
  return " on device " + std::to_string(card.device) + ": the command holds " +
         format_bytes(card.member.total(true).held_bytes()) + ", and its limit is " +
         format_bytes(card.member.limit().value_or(0));
}

inline void tell_of_refusal(watched_card& card, const need& wanted) {
  constexpr unsigned most_lines = 20;
  note refusal = note::of(note_type::refused);
  refusal.body.bytes = static_cast<std::ptrdiff_t>(wanted.bytes);
  refusal.body.thread = vramkit::detail::thread_serial();
  refusal.body.site = card.sites.here();
  card.member.post(refusal);
  // Allocators empty their caches and ask again, and some programs search for the largest size.
  if (card.last_refused_bytes.exchange(wanted.bytes) != wanted.bytes &&
      ++card.refusals <= most_lines) {
    say("refused " + vramkit::detail::format_bytes(wanted.bytes) + " for " + wanted.what +
        holdings_on(card));
  }
}

inline bool is_past_limit(const watched_card& card) {
  const std::size_t limit = card.member.limit().value_or(SIZE_MAX);
  return card.member.total(false).row_bytes > limit && card.member.total(true).row_bytes > limit;
}

/// Finds room under the limit for one call, on its thread.
class admission final : vramkit::detail::room_taker {
 public:
  /// `wanted` ends as what was claimed.
  admission(watched_card& card, need& wanted)
      : room_taker{nullptr, true}, card_{&card}, wanted_{&wanted} {}

  /// The card's row must just have been read. Says on standard error if there is no room.
  [[nodiscard]] bool claim() {
    using namespace vramkit::detail;
    try {
      take_room(card_->ledger, [&] {
        recount();
        const std::size_t missing =
            wanted_->bytes == 0 ? 0
                                : member().try_claim(wanted_->bytes, wanted_->spare_bytes, true);
        if (missing != 0) {
          throw lack_of_room{vramkit::memory_bound::process_limit, missing};
        }
      });
      return true;
    } catch (const lack_of_room&) {
      own_work([&] { tell_of_refusal(*card_, *wanted_); });
      return false;
    }
  }

 private:
  void recount() {
    if (wanted_->recount) {
      wanted_->bytes = std::min(wanted_->recount(), vramkit::detail::max_request_bytes);
    }
  }

  [[nodiscard]] const membership& member() const { return card_->member; }

  [[nodiscard]] bool is_hopeless(const vramkit::detail::lack_of_room& /*lack*/,
                                 const vramkit::detail::account_group& /*others*/) const override {
    return wanted_->bytes > *member().limit();
  }

  bool use_own_idle_memory(const vramkit::detail::lack_of_room& lack) override {
    const std::size_t before = member().own_seat().row_bytes;
    own_work([&] {
      const vramkit::detail::relaxed_capture_scope relaxed;
      card_->row.enter(memory_kind::allocations);
      card_->pools.trim_pools();
      if (const auto turn = card_->graphs.try_turn()) {
        card_->graphs.released(card_->pools.trim_graphs());
      }
      card_->row.leave(memory_kind::allocations, {}, true, row_source::measured);
      if (member().own_seat().row_bytes + lack.missing_bytes > before) {
        the<program_pools>().shed(card_->device, lack.missing_bytes);
      }
    });
    return member().own_seat().row_bytes < before;
  }

  /// Other calls may need less than they claim, be refused in turn, or take the very thing that
  /// this one needs. The waits are bounded, since such a call may be stopped, or wait for this one.
  bool wait_for_own_work() override {
    using std::chrono::milliseconds;
    bool may_fit = false;
    own_work([&] {
      for (;; recount()) {
        const command_total sum = member().total(true);
        const std::size_t needed = sum.held_bytes() + wanted_->bytes + wanted_->spare_bytes;
        may_fit = wanted_->bytes == 0 || needed + sum.claimed_bytes <= *member().limit();
        const bool may_be_shared = wanted_->recount && member().own_seat().claimed_bytes != 0;
        if (may_fit || (!may_be_shared && needed > *member().limit()) ||
            steady_time() - start_ > milliseconds{may_be_shared ? 3000 : 250}) {
          return;
        }
        // Unevenly, or two who raced would meet again.
        std::this_thread::sleep_for(std::chrono::microseconds{500 + (steady_time().count() % 997)});
      }
    });
    return may_fit;
  }

  watched_card* card_;
  need* wanted_;
  std::chrono::nanoseconds start_ = steady_time();
};

/// One call of the program's that may move the row, from its claim to the account of what it did.
/// With no card it does nothing.
class watched_call : vramkit::detail::immovable {
 public:
  /// A `frequent` call seldom moves the row, which is then read only if there seems to be no room.
  watched_call(watched_card* card, memory_kind kind, need wanted = {},
               bool frequent = false) noexcept
      : card_{card}, kind_{kind}, may_have_moved_{!frequent} {
    if (card_ == nullptr) {
      return;
    }
    wanted.bytes =
        card_->member.limit() ? std::min(wanted.bytes, vramkit::detail::max_request_bytes) : 0;
    const bool bears_on_limit =
        wanted.bytes != 0 || (card_->member.limit() && kind == memory_kind::allocations);
    source_ = frequent || bears_on_limit ? row_source::measured : row_source::inferred;
    if (!frequent || (wanted.bytes != 0 &&
                      card_->member.try_claim(wanted.bytes, wanted.spare_bytes, false) != 0)) {
      // If the row cannot be read, the context has failed, and the driver will say how.
      if (!own_work([&] { card_->row.refresh(source_); })) {
        card_ = nullptr;
        return;
      }
      own_work([&] { refused_ = wanted.bytes != 0 && !admission{*card_, wanted}.claim(); });
    }
    if (refused_) {
      card_ = nullptr;
      return;
    }
    claimed_bytes_ = wanted.bytes;
    card_->row.enter(kind);
  }

  ~watched_call() { end(); }

  /// Makes the call, unless there was no room for it.
  template <class... Arguments>
  CUresult operator()(const driver_function& real, Arguments... arguments) const noexcept {
    if (refused_) {
      return CUDA_ERROR_OUT_OF_MEMORY;
    }
    const CUresult result = real(arguments...);
    const bool may_retry =
        result == CUDA_ERROR_OUT_OF_MEMORY && serves_from_pool() && the<pooled_malloc>().give_way();
    return may_retry ? real(arguments...) : result;
  }

  void has_moved_row(row_change known = {}) noexcept {
    may_have_moved_ = true;
    known_ = known;
  }

  void end() noexcept {
    if (watched_card* card = std::exchange(card_, nullptr)) {
      own_work([&] { card->row.leave(kind_, known_, may_have_moved_, source_); });
      card->member.drop_claim(claimed_bytes_);
      own_work([&] {
        if (may_have_moved_ && kind_ != memory_kind::allocations && !card->has_passed_limit &&
            is_past_limit(*card) && !card->has_passed_limit.exchange(true)) {
          say("what a kernel or its code took could not be refused" + holdings_on(*card));
        }
      });
    }
  }

 private:
  watched_card* card_;
  memory_kind kind_;
  bool may_have_moved_;
  row_source source_ = row_source::measured;
  bool refused_ = false;
  std::size_t claimed_bytes_ = 0;
  row_change known_;
};

}  // namespace vramkit_run
