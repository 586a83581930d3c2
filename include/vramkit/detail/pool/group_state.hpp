#pragma once

#include <vramkit/detail/pool/pool_core.hpp>

#include <atomic>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <stdexcept>
#include <utility>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

/// A `graph_group`: runs each capture from its beginning to its end. Owns a handle to the pool, and
/// the list of shared pages. A flag keeps it to one capture at a time.
class group_state {
 public:
  [[gnu::cold]] explicit group_state(std::shared_ptr<pool_core> pool) : pool_{std::move(pool)} {
    if (!pool_->source().virtual_memory && !pool_->is_checking()) {
      throw error{error_cause::unsupported,
                  "a graph_group needs a pool on virtual memory, and this one is on segments"};
    }
  }

  [[gnu::cold]] CUgraph capture(stream_ref stream, const std::function<void()>& body,
                                CUstreamCaptureMode mode) {
    const turn current{*this};
    begin(stream, mode);
    capture_position start;
    std::exception_ptr failure;
    const auto attempt = [&](const std::function<void()>& step) {
      try {
        step();
      } catch (...) {
        failure = failure ? failure : std::current_exception();
      }
    };
    attempt([&] {
      start.graph = join(stream.get());
      body();
    });
    CUgraph graph = nullptr;
    attempt([&] {
      const context_scope scope{pool_->context().alive()};
      // Blocks that outlive a failed capture get their own pages too.
      attempt([&] { sort_out(start); });
      check(cuda().stream_end_capture(stream.get(), &graph), "ending a graph capture");
    });
    if (failure) {
      if (graph != nullptr) {
        cuda().graph_destroy(graph);
      }
      std::rethrow_exception(failure);
    }
    return graph;
  }

 private:
  /// Lasts for one capture.
  struct turn : immovable {
    explicit turn(group_state& group) : of{&group} {
      if (of->is_capturing_.exchange(true)) {
        throw std::invalid_argument{"vramkit: a graph_group captures one graph at a time"};
      }
    }
    ~turn() {
      of->borrowed_.spare.clear();
      of->pool_->groups_.remove(of->borrowed_);
      of->borrowed_.borrower = 0;
      of->is_capturing_ = false;
    }

    group_state* of;
  };

  struct numbers {
    static constexpr const char* process_key = "graph_groups";
    std::atomic<std::uint64_t> last{0};
  };

  void begin(stream_ref stream, CUstreamCaptureMode mode) {
    const context_scope scope{pool_->context().alive()};
    refuse_capture({pool_->context(), live_handle(stream)}, "a graph_group's capture",
                   "The group begins and ends the capture itself");
    require_stream_of(pool_->context(), stream);
    if (stream.get() == CU_STREAM_LEGACY) {
      throw std::invalid_argument{
          "vramkit: the legacy default stream cannot capture a graph: give the group another"};
    }
    pool_->groups_.add(borrowed_);
    {
      const relaxed_capture_scope relaxed;
      pages_.lend(borrowed_);
      const domain work = pool_->domains_.identify(stream);
      process_wide<stream_ids>().learn(work);
      pool_->awaited_->note(work, pool_->context());
      pool_->memory_.catch_up();
    }
    check(cuda().stream_begin_capture(stream.get(), mode), "beginning a graph capture");
  }

  std::shared_ptr<graph_lifetime> join(CUstream stream) {
    const context_scope scope{pool_->context()};
    const capture_position start{graph_lifetime::of_capture(stream), {}};
    start.graph->set_group(number_);
    borrowed_.borrower = start.work().id;
    return start.graph;
  }

  /// While the graph still exists, whatever becomes of the capture.
  void sort_out(const capture_position& start) {
    borrowed_.spare.clear();
    if (!start.graph || pool_->is_checking()) {
      return;
    }
    const relaxed_capture_scope relaxed;
    std::size_t asked_bytes = 0;
    try {
      pages_.sort_out(*pool_, pool_->memory_, start, asked_bytes);
    } catch (const lack_of_room& lack) {
      pool_->refuse_block(asked_bytes, lack.bound);
    }
  }

  std::shared_ptr<pool_core> pool_;
  std::uint64_t number_ = ++process_wide<numbers>().last;
  std::atomic<bool> is_capturing_{false};
  group_pages pages_;
  borrowed_pages borrowed_;
};

}  // namespace detail
VRAMKIT_NAMESPACE_END
