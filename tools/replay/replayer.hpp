#pragma once

#include "trace/trace.hpp"

#include <vramkit/pool.hpp>
#include <vramkit/stream.hpp>

#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace vramkit_tools {

struct replay_failure {
  std::size_t event = 0;
  std::size_t line = 0;
  std::size_t requested_bytes = 0;
  std::string message;
};

/// Makes a trace's calls on a pool, with a stream for each of the trace's.
class replayer {
 public:
  replayer(const trace& log, const vramkit::pool& pool) : log_{&log}, pool_{pool} {
    streams_.reserve(log.stream_count);
    while (streams_.size() < log.stream_count) {
      streams_.emplace_back(pool.device());
    }
  }

  /// Stops at the first request that the pool refuses. Leaves no block live either way.
  /// `after_event` gets the index of each event that was served.
  std::optional<replay_failure> run_pass(const std::function<void(std::size_t)>& after_event = {}) {
    std::vector<live_block> slots(log_->slot_count);
    std::optional<replay_failure> failure;
    for (std::size_t index = 0; index < log_->events.size(); ++index) {
      const trace_event& event = log_->events[index];
      live_block& block = slots[event.slot];
      try {
        if (event.is_free) {
          release(block, event);
        } else {
          block = {pool_.allocate(stream_of(event), event.bytes), &event};
        }
      } catch (const vramkit::out_of_memory& error) {
        failure = {index, event.line, event.bytes, error.what()};
        break;
      }
      if (after_event) {
        after_event(index);
      }
    }
    for (live_block& block : slots) {
      if (block.pointer != nullptr) {
        release(block, *block.allocation);
      }
    }
    return failure;
  }

 private:
  struct live_block {
    void* pointer = nullptr;
    const trace_event* allocation = nullptr;
  };

  /// The plain handle, since that is what the logged program passed.
  [[nodiscard]] cudaStream_t stream_of(const trace_event& event) const {
    return streams_[event.stream].get();
  }

  void release(live_block& block, const trace_event& event) {
    pool_.deallocate(stream_of(event), block.pointer, event.bytes);
    block = {};
  }

  const trace* log_;
  std::vector<vramkit::stream> streams_;
  vramkit::pool pool_;
};

}  // namespace vramkit_tools
