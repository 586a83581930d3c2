#pragma once

#include <vramkit/detail/driver/context.hpp>
#include <vramkit/detail/driver/owned_stream.hpp>
#include <vramkit/detail/process_wide.hpp>
#include <vramkit/types/stream_ref.hpp>

#include <cstdint>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

/// A stream during one call. Only `id` may be kept: a later stream can get the same handle.
struct stream_identity {
  CUstream handle = nullptr;
  const owned_stream* owner = nullptr;
  unsigned long long id = 0;  // unset while capturing, since asking for it ruins the capture
  bool capturing = false;
};

inline bool is_default_stream(CUstream handle) noexcept {
  return handle == CU_STREAM_LEGACY || handle == CU_STREAM_PER_THREAD;
}

/// False if an event or a wait on the stream would land in a graph or ruin one. The legacy stream
/// is in that state while any blocking stream captures. Needs the stream's context to be current.
inline bool accepts_events(CUstream handle) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  const CUresult result = cuda().stream_is_capturing(handle, &status);
  if (result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT) {
    return false;
  }
  check(result, "asking whether a stream is capturing");
  return status == CU_STREAM_CAPTURE_STATUS_NONE;
}

/// Identifies streams for one context, whose default streams are the ones meant.
class stream_reader {
 public:
  explicit stream_reader(CUcontext context) : context_{context} {}

  [[nodiscard]] stream_identity identify(stream_ref stream) const {
    stream_identity identity{stream.get(), stream_access::owner(stream)};
    if (identity.handle == CU_STREAM_LEGACY) {
      identity.id = default_stream_id;
    } else if (identity.handle == CU_STREAM_PER_THREAD || read(identity) != CUDA_SUCCESS) {
      read_in_context(identity);
    }
    return identity;
  }

 private:
  // The driver counts its ids up from zero.
  static constexpr unsigned long long default_stream_id = 1ULL << 63U;

  CUresult read(stream_identity& identity) const noexcept {
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    const CUresult result = is_capturing_(identity.handle, &status);
    identity.capturing = status != CU_STREAM_CAPTURE_STATUS_NONE;
    if (result != CUDA_SUCCESS || identity.capturing) {
      return result;
    }
    if (identity.owner != nullptr) {
      identity.id = identity.owner->id();
      return CUDA_SUCCESS;
    }
    return stream_id_(identity.handle, &identity.id);
  }

  [[gnu::noinline]] void read_in_context(stream_identity& identity) const {
    const context_scope scope{context_};
    if (identity.handle == CU_STREAM_PER_THREAD) {
      identity.capturing = !accepts_events(identity.handle);
      identity.id = default_stream_id + thread_serial();
    } else {
      check(read(identity), "identifying a stream");
    }
  }

  decltype(cuda_api::stream_is_capturing) is_capturing_ = cuda().stream_is_capturing;
  decltype(cuda_api::stream_id) stream_id_ = cuda().stream_id;
  CUcontext context_;
};

}  // namespace detail
VRAMKIT_NAMESPACE_END
