#pragma once

#include <vramkit/detail/kernel/cursor.hpp>
#include <vramkit/detail/kernel/host_line.hpp>

VRAMKIT_NAMESPACE_BEGIN
namespace detail::kernel {

struct supplied {
  chunk_run run;
  failure cause = failure::none;
};

/// One thread's way to chunks: from the free ones, or else from the host.
class chunk_supply {
 public:
  /// `run` is how many must be adjacent. With 1, any number up to those wanted may come.
  /// With `drains`, it also takes back the slabs that only a cursor holds.
  VRAMKIT_ANYWHERE chunk_supply(const heap_view& heap, unsigned run, bool drains)
      : all_{heap.records}, line_{*heap.records, *heap.mail}, run_{run}, drains_{drains} {}

  template <class Wanted>
  VRAMKIT_ANYWHERE supplied obtain(const Wanted& wanted, whereabouts where, dice& random,
                                   deadline& limit) {
    const free_chunks free{*all_};
    supplied result;
    for (unsigned looks = 0;; ++looks) {
      const free_chunks::claim claim = run_ == 1 ? free.take_some(wanted, random, where)
                                                 : free.take_adjacent(run_, random, where.spread);
      where.region = whereabouts::nowhere;
      if (claim.run.count != 0) {
        result = {claim.run};
        break;
      }
      if (!claim.contested && result.cause != failure::none) {
        break;
      }
      if (limit.passed(*all_)) {
        result.cause = failure::timed_out;
        break;
      }
      if (claim.contested) {
        where.spread = lesser(where.spread * 8, unsigned{max_chunks});
      } else {
        result.cause = make_room(wanted(), looks);
      }
    }
    enrol(0);
    return result;
  }

 private:
  VRAMKIT_ANYWHERE failure make_room(unsigned wanted, unsigned looks) {
    failure cause = failure::none;
    const bool is_first = enrolled_ == 0;
    enrol(wanted);
    if (is_first) {
      since_ = line_.turn();
    } else {
      cause = line_.ask(run_, since_, searched_);
    }
    // A cursor's slab may be all that splits a long run.
    if (drains_ && (cause != failure::none || (is_first && run_ > 1))) {
      drain_cursors(*all_);
    }
    pause(looks);
    searched_ = static_cast<unsigned>(line_.adopted_grants());
    return cause;
  }

  VRAMKIT_ANYWHERE void enrol(unsigned wanted) {
    if (wanted != enrolled_) {
      add(all_->wanted_chunks.value, word{wanted} - enrolled_);
      enrolled_ = wanted;
    }
  }

  heap_records* all_;
  host_line line_;
  unsigned run_;
  bool drains_;
  unsigned enrolled_ = 0;
  word since_ = 0;
  unsigned searched_ = 0;
};

}  // namespace detail::kernel
VRAMKIT_NAMESPACE_END
