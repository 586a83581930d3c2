#pragma once

#include <vramkit/version.hpp>

#include <cuda.h>
#include <driver_types.h>

#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
#define VRAMKIT_STREAM_ZERO_IS_PER_THREAD true
#else
#define VRAMKIT_STREAM_ZERO_IS_PER_THREAD false
#endif

VRAMKIT_NAMESPACE_BEGIN
namespace detail {
class owned_stream;
struct stream_access;
}  // namespace detail

/// What every function takes as its stream: a `cudaStream_t` or a `vramkit::stream`. Owns nothing.
class stream_ref {
 public:
  /// Stream 0 means what it means in the calling file. The template argument gives each meaning a
  /// symbol of its own, so files built with and without per-thread streams can share a binary.
  template <bool PerThread = VRAMKIT_STREAM_ZERO_IS_PER_THREAD>
  stream_ref(cudaStream_t handle) noexcept : handle_{handle} {
    if (handle == nullptr) {
      handle_ = PerThread ? CU_STREAM_PER_THREAD : CU_STREAM_LEGACY;
    }
  }

  /// Never 0: a default stream is `cudaStreamLegacy` or `cudaStreamPerThread`.
  [[nodiscard]] cudaStream_t get() const noexcept { return handle_; }

 private:
  friend struct detail::stream_access;
  stream_ref(cudaStream_t handle, const detail::owned_stream* owner) noexcept
      : handle_{handle}, owner_{owner} {}

  cudaStream_t handle_;
  const detail::owned_stream* owner_ = nullptr;
};

namespace detail {

struct stream_access {
  static stream_ref make(cudaStream_t handle, const owned_stream* owner) noexcept {
    return {handle, owner};
  }
  /// Null for a plain `cudaStream_t`.
  static const owned_stream* owner(stream_ref stream) noexcept { return stream.owner_; }
};

}  // namespace detail
VRAMKIT_NAMESPACE_END

#undef VRAMKIT_STREAM_ZERO_IS_PER_THREAD
