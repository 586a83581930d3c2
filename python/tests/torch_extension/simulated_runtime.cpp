// CUDA's runtime refuses the simulated driver. These take the place of the functions that the tests
// lead to, and any other still reaches the real runtime and fails there.

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <cstddef>
#include <utility>

namespace {

thread_local int current_device = 0;
thread_local cudaError_t last_error = cudaSuccess;

/// Both number their errors alike.
cudaError_t noted(CUresult result) {
  const auto error = static_cast<cudaError_t>(result);
  last_error = error != cudaSuccess ? error : last_error;
  return error;
}

template <class... Parameters, class... Arguments>
cudaError_t in_context(CUresult (*function)(Parameters...), Arguments... arguments) {
  const cudaError_t error = cudaSetDevice(current_device);
  return error != cudaSuccess ? error : noted(function(arguments...));
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): CUDA's are in another style

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }

cudaError_t cudaGetDeviceCount(int* count) {
  const CUresult started = cuInit(0);
  return noted(started != CUDA_SUCCESS ? started : cuDeviceGetCount(count));
}

cudaError_t cudaGetDevice(int* device) {
  *device = current_device;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  CUcontext context = nullptr;
  const CUresult retained = cuDevicePrimaryCtxRetain(&context, device);
  current_device = retained == CUDA_SUCCESS ? device : current_device;
  return noted(retained != CUDA_SUCCESS ? retained : cuCtxSetCurrent(context));
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  *properties = {};
  return noted(cuDeviceTotalMem(&properties->totalGlobalMem, device));
}

cudaError_t cudaDeviceSynchronize() { return in_context(cuCtxSynchronize); }

cudaError_t cudaMemGetInfo(std::size_t* free, std::size_t* total) {
  return in_context(cuMemGetInfo, free, total);
}

cudaError_t cudaMalloc(void** address, std::size_t bytes) {
  CUdeviceptr taken = 0;
  const cudaError_t error = in_context(cuMemAlloc, &taken, bytes);
  *address = reinterpret_cast<void*>(taken);
  return error;
}

cudaError_t cudaFree(void* address) {
  return in_context(cuMemFree, reinterpret_cast<CUdeviceptr>(address));
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  *least = 0;
  *greatest = -5;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int /*priority*/) {
  return in_context(cuStreamCreate, stream, flags);
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  CUstreamCaptureStatus found = CU_STREAM_CAPTURE_STATUS_NONE;
  const cudaError_t error = in_context(cuStreamIsCapturing, stream, &found);
  *status = static_cast<cudaStreamCaptureStatus>(found);
  return error;
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  auto exchanged = static_cast<CUstreamCaptureMode>(*mode);
  const CUresult result = cuThreadExchangeStreamCaptureMode(&exchanged);
  *mode = static_cast<cudaStreamCaptureMode>(exchanged);
  return noted(result);
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
