#pragma once

#include <vramkit/detail/driver/event.hpp>
#include <vramkit/detail/erase_where.hpp>
#include <vramkit/detail/ordering/domain.hpp>
#include <vramkit/detail/ordering/use_kind.hpp>

#include <cstddef>
#include <mutex>
#include <utility>
#include <vector>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

/// Owns the events behind some memory's uses, under its `use_set`'s lock. A stream that can be told
/// has one mark for each kind of use, since its later work follows its earlier.
class mark_set {
 public:
  [[nodiscard]] std::size_t size() const noexcept { return marks_.size(); }

  [[nodiscard]] bool has_mark_of(const domain& work, CUcontext context) noexcept {
    return find(work, context, use_kind::write) != nullptr;
  }

  /// Marks the work that a stream has now, in the current context. `may_begin_capture` is for one
  /// that is another thread's: it then says false if the event may have become part of a graph.
  bool record(const domain& work, const context_ref& context, use_kind kind,
              bool may_begin_capture) {
    if (!spare_ || spare_.get_deleter().context != context ||
        !spare_.get_deleter().context.is_alive()) {
      spare_ = create_event();
    }
    check(cuda().event_record(spare_.get(), work.handle), "recording an event");
    if (may_begin_capture && !stayed_out_of_graphs(spare_.get(), work.handle)) {
      return false;
    }
    mark* own = find(work, context, kind);
    if (own == nullptr) {
      own = &marks_.emplace_back(mark{context, work.id, kind, {}});
    }
    own->event.swap(spare_);
    return true;
  }

  /// Makes `waiter` wait on the GPU for the marks that a use of that kind conflicts with.
  void order_before(CUstream waiter, use_kind kind) const {
    for (const mark& earlier : marks_) {
      if (earlier.holds_up(kind)) {
        check(cuda().stream_wait_event(waiter, earlier.event.get(), 0), "ordering two streams");
      }
    }
  }

  /// The same for a use by the host, with the lock open meanwhile.
  void wait(use_kind kind, std::unique_lock<std::mutex>& lock) const {
    const cuda_api& api = cuda();
    CUresult result = CUDA_SUCCESS;
    ++waiters_;
    for (std::size_t i = 0, count = marks_.size(); i < count && result == CUDA_SUCCESS; ++i) {
      if (CUevent event = marks_[i].event.get(); marks_[i].holds_up(kind)) {
        lock.unlock();
        result = api.event_synchronize(event);
        lock.lock();
      }
    }
    --waiters_;
    check(result, "waiting for some memory's earlier use");
  }

  /// Needs a `relaxed_capture_scope`.
  void drop_finished() {
    if (waiters_ == 0) {
      erase_where(marks_, [](const mark& known) {
        return !known.context.is_alive() || has_completed(known.event.get());
      });
    }
  }

 private:
  struct mark {
    context_ref context;
    domain_id stream;
    use_kind kind;
    unique_event event;

    [[nodiscard]] bool holds_up(use_kind later) const noexcept {
      return (later == use_kind::write || kind == use_kind::write) && context.is_alive();
    }
  };

  /// None while a thread waits, whose event must keep its meaning.
  mark* find(const domain& work, CUcontext context, use_kind kind) noexcept {
    for (mark& known : marks_) {
      if (known.stream == work.id && work.id != domain::unread && known.kind == kind &&
          known.context == context && waiters_ == 0 && known.context.is_alive()) {
        return &known;
      }
    }
    return nullptr;
  }

  std::vector<mark> marks_;  // none moves or goes while there are `waiters_`
  unique_event spare_;
  mutable unsigned waiters_ = 0;
};

}  // namespace detail
VRAMKIT_NAMESPACE_END
