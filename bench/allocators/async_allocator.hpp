#pragma once

#include "harness/check_runtime.hpp"

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <limits>

namespace vramkit_bench {

/// `cudaMallocAsync`, told to keep all that it has.
class async_allocator {
 public:
  async_allocator() {
    std::uint64_t threshold = std::numeric_limits<std::uint64_t>::max();
    check_runtime(cudaDeviceGetDefaultMemPool(&pool_, 0));
    check_runtime(cudaMemPoolSetAttribute(pool_, cudaMemPoolAttrReleaseThreshold, &threshold));
  }
  async_allocator(const async_allocator&) = delete;
  async_allocator& operator=(const async_allocator&) = delete;
  ~async_allocator() {
    cudaDeviceSynchronize();
    cudaMemPoolTrimTo(pool_, 0);
  }

  static void* allocate(cudaStream_t stream, std::size_t bytes) {
    void* block = nullptr;
    check_runtime(cudaMallocAsync(&block, bytes, stream));
    return block;
  }
  static void deallocate(cudaStream_t stream, void* block, std::size_t /*bytes*/) {
    check_runtime(cudaFreeAsync(block, stream));
  }

 private:
  cudaMemPool_t pool_ = nullptr;
};

}  // namespace vramkit_bench
