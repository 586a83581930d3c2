#pragma once

#include <vramkit/detail/driver/event.hpp>
#include <vramkit/detail/invariant.hpp>

#include <algorithm>
#include <array>
#include <cstdint>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

/// How far one stream's work has got, in rising tickets. An event stands for its own ticket and
/// all before it. Owns the events, under its arena's lock. The stream's context must be current in
/// every call that reaches the driver.
class timeline {
 public:
  /// Work up to this ticket is known to be done.
  [[nodiscard]] std::uint64_t completed() const noexcept { return completed_; }
  /// Work up to this ticket is done, or another stream can wait for it.
  [[nodiscard]] std::uint64_t recorded() const noexcept { return recorded_; }

  /// The event for `recorded`, or null if that work is done. It lives as long as this does.
  [[nodiscard]] CUevent last_event() const noexcept {
    return pending_ > 0 ? marks_[pending_ - 1].event.get() : nullptr;
  }

  /// Marks the end of the stream's present work, as `ticket`.
  void record(CUstream stream, std::uint64_t ticket) {
    record_into_spare(stream);
    commit_spare(ticket);
  }

  /// The two halves of `record`, for a caller that may have to disown the event in between.
  CUevent record_into_spare(CUstream stream) {
    unique_event& spare = marks_[pending_].event;
    if (!spare) {
      spare = create_event();
    }
    check(cuda().event_record(spare.get(), stream), "recording an event");
    return spare.get();
  }

  void commit_spare(std::uint64_t ticket) noexcept {
    VRAMKIT_ASSERT(ticket > recorded_, "tickets rise");
    marks_[pending_].ticket = recorded_ = ticket;
    if (++pending_ == marks_.size()) {
      // Keep the oldest: a stream that the host always runs ahead of then still shows progress.
      make_spare(1);
    }
  }

  /// Asks the driver which events are done. Needs a `relaxed_capture_scope`.
  void poll() {
    for (std::size_t i = pending_; i-- > 0;) {
      if (has_completed(marks_[i].event.get())) {
        complete(marks_[i].ticket);
        return;
      }
    }
  }

  /// Takes note that work up to `ticket` is done.
  void complete(std::uint64_t ticket) noexcept {
    completed_ = std::max(completed_, ticket);
    recorded_ = std::max(recorded_, ticket);
    while (pending_ > 0 && marks_.front().ticket <= completed_) {
      make_spare(0);
    }
  }

  /// Makes `waiter`'s later work follow `ticket`.
  void order_before(CUstream waiter, std::uint64_t ticket) const {
    if (ticket <= completed_) {
      return;
    }
    const auto* covering = std::find_if(marks_.begin(), marks_.begin() + pending_,
                                        [&](const mark& known) { return known.ticket >= ticket; });
    VRAMKIT_ASSERT(ticket <= recorded_, "only a ticket with an event can be waited for");
    check(cuda().stream_wait_event(waiter, covering->event.get(), 0), "ordering two streams");
  }

 private:
  struct mark {
    std::uint64_t ticket = 0;
    unique_event event;
  };

  /// Moves a pending mark behind the others.
  void make_spare(std::size_t index) noexcept {
    for (--pending_; index < pending_; ++index) {
      std::swap(marks_[index], marks_[index + 1]);
    }
  }

  std::array<mark, 5> marks_;  // the pending ones, oldest first, then at least one spare
  std::size_t pending_ = 0;
  std::uint64_t completed_ = 0;
  std::uint64_t recorded_ = 0;
};

}  // namespace detail
VRAMKIT_NAMESPACE_END
