#pragma once

// One ref for a whole source file, so that deep device functions need no extra parameter. All that
// is here is private to the file that includes it.

#include <vramkit/detail/buffer/transfer.hpp>
#include <vramkit/kernel_allocator.cuh>

#include <cuda_runtime.h>

#include <string>

VRAMKIT_NAMESPACE_BEGIN
namespace detail::kernel {
static __constant__ kernel_allocator_ref installed_ref;
}  // namespace detail::kernel

/// Sets this file's ref behind `stream`'s work, and waits for that. Kernels on any stream may then
/// use it; those that use an earlier one must come before on `stream`, or have finished. The
/// allocator's device must be the current one.
[[maybe_unused]] static void install_kernel_allocator(const kernel_allocator& allocator,
                                                      stream_ref stream) {
  const detail::relaxed_capture_scope relaxed;
  CUcontext current = detail::callers_context();
  detail::require_stream_of(current, stream);
  detail::refuse_capture({current, stream.get()}, "installing a kernel allocator",
                         "Install it before the capture begins");
  allocator.declare_use(stream);  // refuses a stream of another device than the allocator's
  // A default stream makes the allocator wait for the whole context from now on.
  const kernel_allocator_ref ref = allocator.ref(cudaStreamPerThread);
  cudaError_t result = cudaMemcpyToSymbolAsync(detail::kernel::installed_ref, &ref, sizeof ref, 0,
                                               cudaMemcpyHostToDevice, stream.get());
  if (result == cudaSuccess) {
    result = cudaStreamSynchronize(stream.get());
  }
  if (result != cudaSuccess) {
    throw error{error_cause::driver_call,
                std::string{"installing a kernel allocator failed: "} + cudaGetErrorString(result),
                result};
  }
}

/// Until one is installed, it returns null for every request.
[[maybe_unused]] static __device__ kernel_allocator_ref installed_kernel_allocator() {
  return detail::kernel::installed_ref;
}

VRAMKIT_NAMESPACE_END
