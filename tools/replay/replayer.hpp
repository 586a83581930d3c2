#pragma once

#include "trace/trace.hpp"

#include <vramkit/pool.hpp>
#include <vramkit/stream.hpp>

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

namespace vramkit_tools {

struct replay_failure {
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
  std::optional<replay_failure> run_pass() {
    std::vector<live_block> slots(log_->slot_count);
    std::optional<replay_failure> failure;
    for (const trace_event& event : log_->events) {
      live_block& block = slots[event.slot];
      if (event.is_free) {
        release(block, event);
        continue;
      }
      try {
        block = {pool_.allocate(stream_of(event), event.bytes), &event};
      } catch (const vramkit::out_of_memory& error) {
        failure = {event.line, event.bytes, error.what()};
        break;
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
