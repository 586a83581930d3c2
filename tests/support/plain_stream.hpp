#pragma once

#include <support/driver.hpp>
#include <vramkit/detail/driver/event.hpp>

#include <memory>

namespace vramkit_test {

inline void must(CUresult result) { vramkit::detail::check(result, "a test's own driver call"); }

/// Makes a device's context the calling thread's, as the runtime does.
void use_device(int device = 0);

/// A stream that the library knows only as a `cudaStream_t`, and that can end at any time.
using plain_stream = std::unique_ptr<CUstream_st, decltype(&cuStreamDestroy_v2)>;

inline plain_stream make_plain_stream(unsigned flags = CU_STREAM_NON_BLOCKING) {
  CUstream handle = nullptr;
  must(VRAMKIT_DRIVER(cuStreamCreate)(&handle, flags));
  return {handle, VRAMKIT_DRIVER(cuStreamDestroy_v2)};
}

inline void order_streams(CUstream first, CUstream second) {
  const auto event = vramkit::detail::create_event();
  must(VRAMKIT_DRIVER(cuEventRecord)(event.get(), first));
  must(VRAMKIT_DRIVER(cuStreamWaitEvent)(second, event.get(), 0));
}

inline void begin_capture(CUstream stream) {
  must(VRAMKIT_DRIVER(cuStreamBeginCapture_v2)(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
}

/// False if something ruined the capture.
inline bool end_capture(CUstream stream) {
  CUgraph graph = nullptr;
  return VRAMKIT_DRIVER(cuStreamEndCapture)(stream, &graph) == CUDA_SUCCESS &&
         VRAMKIT_DRIVER(cuGraphDestroy)(graph) == CUDA_SUCCESS;
}

}  // namespace vramkit_test
