#pragma once

#include <vramkit/pool.hpp>

#include <driver_types.h>

#include <functional>
#include <memory>

VRAMKIT_NAMESPACE_BEGIN

namespace detail {
class group_state;
}  // namespace detail

/// Lets graphs that never run at the same time share the memory for their temporaries. Copies are
/// the same group, and its graphs may outlive it.
class graph_group {
 public:
  /// Throws `error` with the cause `unsupported` for a pool on segments.
  explicit graph_group(const pool& source = default_pool());

  // Declared so that a move copies, and no handle is ever empty.
  graph_group(const graph_group&) = default;
  graph_group& operator=(const graph_group&) = default;
  ~graph_group() = default;

  /// Captures what `body` queues on `stream` and its forks, and returns the graph, which is yours
  /// to destroy. Blocks of the pool that `body` takes and frees are shared with the group's other
  /// graphs. Those that outlive it are not, and keep their contents while the others run.
  ///
  /// One capture at a time. If anything throws, the capture has been ended and its graph destroyed.
  [[nodiscard]] cudaGraph_t capture(stream_ref stream, const std::function<void()>& body,
                                    cudaStreamCaptureMode mode = cudaStreamCaptureModeGlobal) const;

 private:
  std::shared_ptr<detail::group_state> state_;
};

VRAMKIT_NAMESPACE_END

#if VRAMKIT_HAS_DEFINITIONS
#include <vramkit/detail/pool/group_state.hpp>

VRAMKIT_NAMESPACE_BEGIN

VRAMKIT_DEFINITION graph_group::graph_group(const pool& source)
    : state_{std::make_shared<detail::group_state>(detail::pool_access::core(source))} {}

VRAMKIT_DEFINITION cudaGraph_t graph_group::capture(stream_ref stream,
                                                    const std::function<void()>& body,
                                                    cudaStreamCaptureMode mode) const {
  return state_->capture(stream, body, static_cast<CUstreamCaptureMode>(mode));
}

VRAMKIT_NAMESPACE_END
#endif
