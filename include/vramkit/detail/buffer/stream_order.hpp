#pragma once

#include <vramkit/detail/driver/context.hpp>
#include <vramkit/detail/driver/event.hpp>

#include <string>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

/// A stream with its context, without which a default stream's handle is ambiguous.
struct located_stream {
  CUcontext context = nullptr;
  CUstream handle = nullptr;
};

inline bool is_same_stream(located_stream a, located_stream b) noexcept {
  const bool is_default = a.handle == CU_STREAM_LEGACY || a.handle == CU_STREAM_PER_THREAD;
  return a.handle == b.handle && (!is_default || a.context == b.context);
}

/// Whether `stream` is capturing. Throws for the legacy stream while a blocking stream captures,
/// when any use of it would ruin that capture.
inline bool is_capturing(located_stream stream, const char* action) {
  const context_scope scope{stream.context};
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  const CUresult result = cuda().stream_is_capturing(stream.handle, &status);
  if (result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT) {
    throw error{error_cause::capturing,
                std::string{action} + " needs the legacy default stream, which cannot be used " +
                    "while a blocking stream captures a graph",
                result};
  }
  check(result, action);
  return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

inline void refuse_capture(located_stream stream, const char* action, const char* advice) {
  if (is_capturing(stream, action)) {
    throw error{error_cause::capturing,
                std::string{action} + " is refused while the stream captures a graph. " + advice};
  }
}

/// Work queued on `later` from now on runs after what `earlier` holds now. The host does not wait.
inline void order_after(located_stream later, located_stream earlier) {
  const context_scope recording{earlier.context};
  const unique_event event = create_event();
  check(cuda().event_record(event.get(), earlier.handle), "recording an event");
  const context_scope waiting{later.context};
  check(cuda().stream_wait_event(later.handle, event.get(), 0), "ordering two streams");
}

}  // namespace detail
VRAMKIT_NAMESPACE_END
