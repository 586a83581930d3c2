#pragma once

#include <vramkit/detail/bytes.hpp>

#include <cuda.h>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <optional>

namespace vramkit_run {

/// The memory of the last graph that freed all that it allocated. The driver gives it to that graph
/// again, and to the next on the same stream. It has its own lock.
class graph_scratch {
 public:
  /// Not a handle, since each thread's default stream has the same one. Empty if it is not known.
  using stream_id = std::optional<unsigned long long>;
  using turn = std::unique_lock<std::recursive_timed_mutex>;

  /// A launch counts on this memory from its claim until the driver has it, so under a limit,
  /// launches and trims take turns. The wait is bounded, since a launch may wait for a kernel that
  /// waits for this thread.
  [[nodiscard]] turn try_turn() { return {turn_, std::chrono::milliseconds{250}}; }

  [[nodiscard]] std::size_t bytes_for(CUgraphExec graph, stream_id stream) {
    const std::lock_guard lock{mutex_};
    return graph == graph_ || is_last(stream) ? bytes_ : 0;
  }

  void launched(CUgraphExec graph, stream_id stream, std::size_t bytes, bool frees_all) {
    const std::lock_guard lock{mutex_};
    const std::size_t reused = is_last(stream) ? bytes_ : 0;
    bytes_ = frees_all ? std::max(reused, bytes) : vramkit::detail::subtract_or_zero(reused, bytes);
    graph_ = graph;
    stream_ = stream;
  }

  /// The driver does not say whose memory a trim released, so all of it may have been this.
  void released(std::size_t bytes = SIZE_MAX) {
    const std::lock_guard lock{mutex_};
    bytes_ = vramkit::detail::subtract_or_zero(bytes_, bytes);
  }

  /// Another graph may get its handle.
  void forget(CUgraphExec graph) {
    const std::lock_guard lock{mutex_};
    graph_ = graph_ == graph ? nullptr : graph_;
  }

 private:
  [[nodiscard]] bool is_last(stream_id stream) const { return stream && stream == stream_; }

  std::recursive_timed_mutex turn_;
  std::mutex mutex_;
  CUgraphExec graph_ = nullptr;
  stream_id stream_;
  std::size_t bytes_ = 0;
};

}  // namespace vramkit_run
