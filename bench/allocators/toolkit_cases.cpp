#include "allocators/async_allocator.hpp"
#include "harness/check_runtime.hpp"
#include "workloads/common_cases.hpp"

#include <cuda_runtime_api.h>
#include <cub/util_allocator.cuh>

#include <cstddef>
#include <string>

namespace vramkit_bench {
namespace {

struct plain_allocator {
  static void* allocate(cudaStream_t /*stream*/, std::size_t bytes) {
    void* block = nullptr;
    check_runtime(cudaMalloc(&block, bytes));
    return block;
  }
  static void deallocate(cudaStream_t /*stream*/, void* block, std::size_t /*bytes*/) {
    check_runtime(cudaFree(block));
  }
};

class cub_allocator {
 public:
  // Naming the device spares CUB a look-up in each call.
  void* allocate(cudaStream_t stream, std::size_t bytes) {
    void* block = nullptr;
    check_runtime(cache_.DeviceAllocate(0, &block, bytes, stream));
    return block;
  }
  void deallocate(cudaStream_t /*stream*/, void* block, std::size_t /*bytes*/) {
    check_runtime(cache_.DeviceFree(0, block));
  }

 private:
  // Bins of powers of two from 256 B, with no largest bin and no bound on the cache.
  cub::CachingDeviceAllocator cache_{2U, 8U};
};

}  // namespace

void add_toolkit_cases(suite& all) {
  all.versions["CUDA"] =
      std::to_string(CUDART_VERSION / 1000) + "." + std::to_string(CUDART_VERSION % 1000 / 10);
  add_common_cases<async_allocator>(all, "cudaMallocAsync");
  add_shape_cases<async_allocator>(all, "cudaMallocAsync");
  add_common_cases<cub_allocator>(all, "cub");
  add_common_cases<plain_allocator>(all, "cudaMalloc", false);
}

}  // namespace vramkit_bench
