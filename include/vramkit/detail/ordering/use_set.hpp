#pragma once

#include <vramkit/detail/driver/event.hpp>
#include <vramkit/detail/insist.hpp>
#include <vramkit/detail/invariant.hpp>
#include <vramkit/detail/ordering/bound_stream.hpp>
#include <vramkit/detail/ordering/domain.hpp>
#include <vramkit/detail/ordering/graph_lifetime.hpp>
#include <vramkit/detail/ordering/stream_order.hpp>
#include <vramkit/detail/ordering/use_kind.hpp>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

/// The work that must finish before some memory is reused, whether that is a block, a growable
/// buffer, pinned memory or a kernel allocator's heap. Each use is one of these:
///
/// - an *open stream*, which may get more such work, until `close` turns it into a mark;
/// - a *mark*, an event behind the work, whose stream may then be destroyed;
/// - a *graph*, which may run for as long as it exists.
///
/// Work that none of them covers is left to a wait for the whole context or, failing that, *lost*:
/// never done. Owns its events. Guarded by its own lock, which it holds across no wait.
class use_set {
 public:
  /// A default stream means this context's.
  explicit use_set(const context_ref& context) noexcept : context_{context} {}

  [[nodiscard]] const context_ref& context() const noexcept { return context_; }

  /// Opens the stream, which must be alive until `close`, and adds the graph that it is capturing.
  void declare(stream_ref stream) { declare(stream, context_); }

  /// A default stream means `context`'s.
  void declare(stream_ref stream, CUcontext context) {
    const context_scope scope{context};
    const std::lock_guard lock{mutex_};
    open(stream, context, is_birthplace(add_graph_of(live_handle(stream))));
  }

  /// Only the graph that `stream` is capturing, if any. Needs the stream's context to be current.
  void declare_graph(CUstream stream) {
    const std::lock_guard lock{mutex_};
    add_graph_of(stream);
  }

  /// In place of `declare`, for memory that a capturing stream has just taken.
  void begin_in_capture(CUstream stream) {
    const context_scope scope{context_};
    const std::lock_guard lock{mutex_};
    born_in_ = graph_lifetime::of_capture(stream);
    graphs_.push_back(born_in_);
  }

  /// Any work in the context may be a use, which makes the open streams needless.
  void declare_whole_context() noexcept {
    const std::lock_guard lock{mutex_};
    unmarked_ = true;
    open_.clear();
  }

  /// Marks the work that `stream` has now. The use is lost if the stream is capturing, or if the
  /// driver fails.
  void mark(located_stream stream, use_kind kind) noexcept {
    bool followed = false;
    insist([&] {
      const context_scope scope{stream.context};
      const relaxed_capture_scope relaxed;
      if (accepts_events(stream.handle)) {
        if (!insist([&] { renew_mark(stream, kind); })) {
          check(cuda().stream_synchronize(stream.handle), "waiting for a stream");
        }
        followed = true;
      }
    });
    if (!followed) {
      lose(kind);
    }
  }

  void lose(use_kind kind) noexcept {
    lost_ = true;
    if (kind == use_kind::write) {
      lost_write_ = true;
    }
  }

  /// The user lets go: marks where the work on each open stream now ends, and on `last` if there is
  /// one. A stream that is capturing stays open.
  void close(std::optional<stream_ref> last = {}) noexcept {
    if (!context_.is_alive()) {
      return;
    }
    const std::lock_guard lock{mutex_};
    if (last && !insist([&] { open_last(*last); })) {
      note_failure(last->get(), context_);
    }
    drop_where(open_, [&](const open_stream& next) {
      bool marked = !next.context.is_alive();
      if (!marked && !insist([&] { marked = mark_end_of(next); })) {
        note_failure(next.stream.get().get(), next.context);
      }
      return marked;
    });
  }

  [[nodiscard]] std::size_t open_streams() const noexcept {
    const std::lock_guard lock{mutex_};
    return open_.size();
  }

  /// After `close`: the same for two sets that were marked on the same streams, of which the
  /// earlier is done first. A stream that has taken over another's handle passes for it, which only
  /// delays. A set that marks do not cover has one of its own.
  [[nodiscard]] std::uintptr_t signature() const noexcept {
    const std::lock_guard lock{mutex_};
    return open_.empty() && !unmarked_ ? signature_ : reinterpret_cast<std::uintptr_t>(this);
  }

  /// Whether every use so far is ordinary work on that one open stream.
  [[nodiscard]] bool are_all_on(stream_ref stream) const noexcept {
    const std::lock_guard lock{mutex_};
    return graphs_.empty() && marks_.empty() &&
           (open_.empty() || (open_.size() == 1 && open_.front().is(stream, context_)));
  }

  /// Whether a use of that kind conflicts with a lost one.
  [[nodiscard]] bool is_lost(use_kind kind = use_kind::write) const noexcept {
    return kind == use_kind::write ? lost_ : lost_write_;
  }

  /// Whether a graph or a lost use makes every wait vain.
  [[nodiscard]] bool outlasts_any_wait() const noexcept {
    const std::lock_guard lock{mutex_};
    return lost_ || std::any_of(graphs_.begin(), graphs_.end(),
                                [](const graph_handle& graph) { return !graph->is_gone(); });
  }

  /// Whether some work has neither a mark nor an open stream.
  [[nodiscard]] bool has_unmarked_work() const noexcept {
    const std::lock_guard lock{mutex_};
    return unmarked_;
  }

  /// After `close`. Asks the driver, and never waits.
  [[nodiscard]] bool is_done() {
    if (!context_.is_alive()) {
      return true;
    }
    const relaxed_capture_scope relaxed;
    const std::lock_guard lock{mutex_};
    drop_where(open_, [&](const open_stream& next) {
      return !next.context.is_alive() || (next.stream.cannot_dangle() && mark_end_of(next, false));
    });
    drop_finished();
    return open_.empty() && graphs_.empty() && !unmarked_ && !lost_ && marks_.empty();
  }

  /// Takes note of a wait for the whole context that began after `close`.
  void note_context_wait() noexcept {
    const std::lock_guard lock{mutex_};
    unmarked_ = false;
    drop_where(open_, [&](const open_stream& next) { return next.context == context_; });
  }

  /// Whether `order_before` and `wait_for_marks` cover every use.
  [[nodiscard]] bool is_all_marks() const noexcept {
    const std::lock_guard lock{mutex_};
    return open_.empty() && graphs_.empty() && !unmarked_ && !lost_;
  }

  /// Makes `waiter` wait on the GPU for the marks that a use of that kind conflicts with. Needs its
  /// context to be current.
  void order_before(CUstream waiter, use_kind kind = use_kind::write) const {
    const std::lock_guard lock{mutex_};
    for (const end_mark& earlier : marks_) {
      if (earlier.holds_up(kind)) {
        check(cuda().stream_wait_event(waiter, earlier.event.get(), 0), "ordering two streams");
      }
    }
  }

  /// The same, for a use by the host.
  void wait_for_marks(use_kind kind = use_kind::write) const {
    const relaxed_capture_scope relaxed;
    const cuda_api& api = cuda();
    std::unique_lock lock{mutex_};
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

  /// Waits on the host for the work that `stream` has now. If it is capturing, adds its graph
  /// instead and says false. Needs its context to be current, and a `relaxed_capture_scope`.
  bool wait_for_stream(CUstream stream) {
    if (!accepts_events(stream)) {
      declare_graph(stream);
      return false;
    }
    if (stream == CU_STREAM_LEGACY) {
      // It may stand for another thread's default stream, which only work on it is bound to follow.
      check(cuda().event_record(create_event().get(), stream), "recording an event");
    }
    check(cuda().stream_synchronize(stream), "waiting for a stream");
    return true;
  }

  /// The same for every open stream. They stay open.
  bool wait_for_open_streams() {
    std::unique_lock lock{mutex_};
    const std::vector<open_stream> streams = open_;
    lock.unlock();
    bool all = true;
    for (const open_stream& next : streams) {
      if (next.context.is_alive()) {
        const context_scope scope{next.context};
        all = wait_for_stream(next.stream.get().get()) && all;
      }
    }
    return all;
  }

 private:
  using graph_handle = std::shared_ptr<const graph_lifetime>;

  struct open_stream {
    bound_stream stream;
    context_ref context;
    /// Then it has no ordinary work on the memory.
    bool only_in_birthplace;

    [[nodiscard]] bool is(stream_ref other, CUcontext home) const noexcept {
      return stream.is(other) && (!is_default_stream(other.get()) || context == home);
    }
  };

  struct end_mark {
    context_ref context;
    domain_id stream;
    use_kind kind;
    unique_event event;

    [[nodiscard]] bool holds_up(use_kind later) const noexcept {
      return (later == use_kind::write || kind == use_kind::write) && context.is_alive();
    }
    [[nodiscard]] bool is_done() const { return !context.is_alive() || has_completed(event.get()); }
  };

  /// Unlike `std::remove_if`, it leaves every item intact if `gone` throws.
  template <class Item, class Predicate>
  static void drop_where(std::vector<Item>& items, const Predicate& gone) {
    for (std::size_t i = items.size(); i-- > 0;) {
      if (gone(items[i])) {
        std::swap(items[i], items.back());
        items.pop_back();
      }
    }
  }

  /// Null unless the stream is capturing: a ruined capture yields no graph.
  const graph_lifetime* add_graph_of(CUstream stream) {
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    if (stream != CU_STREAM_LEGACY) {
      check(cuda().stream_is_capturing(stream, &status), "asking whether a stream is capturing");
    }
    if (status != CU_STREAM_CAPTURE_STATUS_ACTIVE) {
      return nullptr;
    }
    const graph_handle graph = graph_lifetime::of_capture(stream);
    drop_where(graphs_, [&](const graph_handle& old) { return old == graph || old->is_gone(); });
    graphs_.push_back(graph);
    return graph.get();
  }

  /// Whether the memory was taken during that graph's capture.
  [[nodiscard]] bool is_birthplace(const graph_lifetime* graph) const noexcept {
    return graph != nullptr && graph == born_in_.get();
  }

  void open(stream_ref stream, CUcontext home, bool in_birthplace) {
    for (open_stream& known : open_) {
      if (known.is(stream, home)) {
        known.only_in_birthplace = known.only_in_birthplace && in_birthplace;
        return;
      }
    }
    open_.push_back({bound_stream{stream}, context_ref{locate_stream(stream.get(), home).context},
                     in_birthplace});
  }

  void open_last(stream_ref last) {
    const context_scope scope{context_};
    if (is_birthplace(add_graph_of(last.get()))) {
      drop_where(open_, [](const open_stream& next) { return next.only_in_birthplace; });
    } else {
      open(last, context_, false);
    }
  }

  /// False if the event would be part of a graph, or ruin one.
  bool mark_end_of(const open_stream& ending, bool with_its_graph = true) {
    const context_scope scope{ending.context};
    CUstream handle = ending.stream.get().get();
    if (with_its_graph) {
      add_graph_of(handle);
    }
    if (!accepts_events(handle)) {
      return false;
    }
    unique_event event = create_event();
    check(cuda().event_record(event.get(), handle), "recording an event");
    if (!stayed_out_of_graphs(event.get(), handle)) {
      return false;
    }
    marks_.push_back({ending.context, domain::unread, use_kind::write, std::move(event)});
    signature_ = (31 * signature_) + reinterpret_cast<std::uintptr_t>(handle) +
                 (handle == CU_STREAM_PER_THREAD ? thread_serial() : 0);
    return true;
  }

  /// A stream has one mark for each kind of use, since its later work follows its earlier.
  void renew_mark(located_stream stream, use_kind kind) {
    const context_ref context{stream.context};
    const domain_id id = domain_reader{context}.identify(stream.handle).id;
    const std::lock_guard lock{mutex_};
    auto own = std::find_if(marks_.begin(), marks_.end(), [&](const end_mark& known) {
      return known.stream == id && known.kind == kind && known.context == stream.context &&
             known.context.is_alive();
    });
    if (own == marks_.end()) {
      drop_finished();
      marks_.push_back({context, id, kind, create_event()});
      own = marks_.end() - 1;
    }
    check(cuda().event_record(own->event.get(), stream.handle), "recording an event");
  }

  void drop_finished() {
    drop_where(graphs_, [](const graph_handle& graph) { return graph->is_gone(); });
    if (waiters_ == 0) {
      drop_where(marks_, [](const end_mark& known) { return known.is_done(); });
    }
  }

  /// If the stream may be feeding a graph, we shall never hear of that graph's end.
  [[gnu::cold]] void note_failure(CUstream handle, CUcontext context) noexcept {
    unmarked_ = true;
    bool may_feed_a_graph = handle != CU_STREAM_LEGACY;
    insist([&] {
      const context_scope scope{context};
      CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_ACTIVE;
      const CUresult result = cuda().stream_is_capturing(handle, &status);
      if (result == CUDA_SUCCESS ? status != CU_STREAM_CAPTURE_STATUS_ACTIVE
                                 : is_kernel_fault(result)) {
        may_feed_a_graph = false;
      }
    });
    if (may_feed_a_graph) {
      lose(use_kind::write);
    }
  }

  context_ref context_;
  mutable std::mutex mutex_;
  std::vector<open_stream> open_;
  std::vector<end_mark> marks_;  // none moves or goes while there are `waiters_`
  std::vector<graph_handle> graphs_;
  graph_handle born_in_;
  std::uintptr_t signature_ = 0;
  mutable unsigned waiters_ = 0;
  bool unmarked_ = false;
  std::atomic<bool> lost_{false};
  std::atomic<bool> lost_write_{false};
};

}  // namespace detail
VRAMKIT_NAMESPACE_END
