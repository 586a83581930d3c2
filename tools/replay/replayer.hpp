#pragma once

#include "replay/mock_capture.hpp"
#include "trace/trace.hpp"

#include <vramkit/graph_group.hpp>
#include <vramkit/pool.hpp>
#include <vramkit/stream.hpp>

#include <chrono>
#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <utility>
#include <vector>

namespace vramkit_tools {

struct replay_failure {
  std::size_t event = 0;
  std::size_t line = 0;
  std::size_t requested_bytes = 0;
  std::string message;
};

/// Makes a trace's calls on a pool, with a stream for each of the trace's, and one for each
/// capture. No graph is ever launched.
class replayer {
 public:
  replayer(const trace& log, const vramkit::pool& pool) : log_{&log}, pool_{pool} {
    streams_.reserve(log.stream_count);
    while (streams_.size() < log.stream_count) {
      streams_.emplace_back(pool.device());
    }
  }

  /// Stops at the first request that the pool refuses. Leaves no block live and no graph either
  /// way. `after_event` gets the index of each event that was served.
  std::optional<replay_failure> run_pass(const std::function<void(std::size_t)>& after_event = {}) {
    const vramkit::detail::context_scope scope{vramkit::detail::context_of(pool_)};
    after_event_ = after_event;
    slots_.assign(log_->slot_count, {});
    graphs_ = std::vector<graph>(log_->graphs.size());
    next_event_ = next_call_ = next_end_ = 0;
    std::optional<replay_failure> failure;
    try {
      while (next_event_ < log_->events.size()) {
        play_next();
      }
    } catch (const vramkit::out_of_memory& error) {
      const trace_event& event = log_->events[latest_event_];
      failure = {latest_event_, event.line, event.bytes, error.what()};
    }
    for (graph& left : graphs_) {
      destroy(left);
    }
    for (live_block& block : slots_) {
      if (block.pointer != nullptr) {
        pool_.deallocate(stream_of(*block.allocation), block.pointer, block.allocation->bytes);
      }
    }
    return failure;
  }

 private:
  struct live_block {
    void* pointer = nullptr;
    const trace_event* allocation = nullptr;
  };

  struct graph {
    std::optional<mock_capture> capture;  // while it is under way
    std::shared_ptr<vramkit::detail::graph_lifetime> lifetime;
    CUgraph made = nullptr;
  };

  // NOLINTBEGIN(misc-no-recursion): a group's capture plays its own events, and no two nest
  void play_next() {
    for (; next_end_ < log_->graph_ends.size() &&
           log_->graph_ends[next_end_].before_event <= next_event_;
         ++next_end_) {
      destroy(graphs_[log_->graph_ends[next_end_].graph]);
    }
    if (next_call_ == log_->captured_calls.size() ||
        log_->captured_calls[next_call_].event != next_event_) {
      play_on(stream_of(log_->events[next_event_]));
      return;
    }
    const captured_call& call = log_->captured_calls[next_call_];
    const trace_graph& logged = log_->graphs[call.graph];
    graph& target = graphs_[call.graph];
    if (!target.capture && logged.group != 0) {
      capture_in_group(target, logged);
      return;
    }
    if (!target.capture) {
      const vramkit::stream stream{pool_.device()};
      vramkit::detail::check(
          vramkit::detail::cuda().stream_begin_capture(stream, CU_STREAM_CAPTURE_MODE_RELAXED),
          "replaying a capture");
      target.lifetime = target.capture.emplace(stream).lifetime();
    }
    ++next_call_;
    target.capture->move_to(call.after);
    play_on(target.capture->stream());
    if (call.event == logged.last_event && logged.group == 0) {
      end_capture(target);
    }
  }

  void capture_in_group(graph& target, const trace_graph& logged) {
    const vramkit::stream stream{pool_.device()};
    const auto body = [&] {
      target.lifetime = target.capture.emplace(stream).lifetime();
      while (next_event_ <= logged.last_event) {
        play_next();
      }
      target.capture->join_chains();
    };
    try {
      target.made = groups_.try_emplace(logged.group, pool_)
                        .first->second.capture(stream, body, cudaStreamCaptureModeRelaxed);
      target.capture.reset();
    } catch (...) {
      target.capture.reset();  // the group has ended it
      throw;
    }
  }
  // NOLINTEND(misc-no-recursion)

  void play_on(vramkit::stream_ref stream) {
    latest_event_ = next_event_++;
    const trace_event& event = log_->events[latest_event_];
    live_block& block = slots_[event.slot];
    if (event.is_free) {
      pool_.deallocate(stream, std::exchange(block, {}).pointer, event.bytes);
    } else {
      block = {pool_.allocate(stream, event.bytes), &event};
    }
    if (after_event_) {
      after_event_(latest_event_);
    }
  }

  static void end_capture(graph& target) {
    target.capture->join_chains();
    vramkit::detail::check(
        vramkit::detail::cuda().stream_end_capture(target.capture->stream(), &target.made),
        "replaying a capture");
    target.capture.reset();
  }

  /// The driver reports a graph's end a moment later, and the log has it only from then on.
  static void destroy(graph& target) {
    if (target.capture) {
      end_capture(target);
    }
    if (target.made != nullptr) {
      vramkit::detail::cuda().graph_destroy(std::exchange(target.made, nullptr));
      for (int i = 0; i < 10'000 && !target.lifetime->is_gone(); ++i) {
        std::this_thread::sleep_for(std::chrono::microseconds{100});
      }
    }
    target.lifetime.reset();
  }

  /// The plain handle, since that is what the logged program passed.
  [[nodiscard]] cudaStream_t stream_of(const trace_event& event) const {
    return streams_[event.stream].get();
  }

  const trace* log_;
  std::vector<vramkit::stream> streams_;
  vramkit::pool pool_;
  std::map<std::size_t, vramkit::graph_group> groups_;
  // The rest is of one pass.
  std::function<void(std::size_t)> after_event_;
  std::vector<live_block> slots_;
  std::vector<graph> graphs_;
  std::size_t latest_event_ = 0;
  std::size_t next_event_ = 0;
  std::size_t next_call_ = 0;
  std::size_t next_end_ = 0;
};

}  // namespace vramkit_tools
