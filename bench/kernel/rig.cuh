#pragma once

// The kernels and the timing that the cases share.

#include <vramkit/device_buffer.hpp>
#include <vramkit/kernel_allocator.cuh>
#include <vramkit/stream.hpp>

#include <cuda_runtime.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <vector>

namespace kernel_bench {

using namespace vramkit::literals;

inline constexpr unsigned full_grid = 1U << 20U;
inline constexpr unsigned block_threads = 256;

/// One size for every thread, or with 0 bytes a uniform choice from 16 B to 4 KiB.
struct sizes {
  unsigned bytes;

  __host__ __device__ unsigned of(unsigned index) const {
    index = (index ^ (index >> 16U)) * 0x7FEB352DU;
    index = (index ^ (index >> 15U)) * 0x846CA68BU;
    return bytes != 0 ? bytes : 16 + (index ^ (index >> 16U)) % 4081;
  }
};

struct size_case {
  const char* name;
  sizes each;
  double allocate_target_ms;
  double free_target_ms;
};

inline constexpr std::array<size_case, 6> size_cases{{{"16 B", {16}, 0.072, 0.1},
                                                      {"64 B", {64}, 0.12, 0.1},
                                                      {"256 B", {256}, 0.2, 0.1},
                                                      {"1 KiB", {1024}, 0.3, 0.1},
                                                      {"4 KiB", {4096}, 0.227, 0.1},
                                                      {"mixed", {0}, 0.3, 0.2}}};
inline constexpr const size_case& mixed = size_cases.back();

struct built_in_heap {
  __device__ static void* allocate(std::size_t bytes) { return malloc(bytes); }
  __device__ static void deallocate(void* block) { free(block); }
};

__device__ inline unsigned thread_index() { return blockIdx.x * blockDim.x + threadIdx.x; }

template <class Heap>
__global__ void allocate_each(Heap heap, sizes each, unsigned** blocks) {
  const unsigned index = thread_index();
  auto* block = static_cast<unsigned*>(heap.allocate(each.of(index)));
  if (block != nullptr) {
    *block = index;
  }
  blocks[index] = block;
}

template <class Heap>
__global__ void free_each(Heap heap, unsigned* const* blocks) {
  heap.deallocate(blocks[thread_index()]);
}

inline void must(cudaError_t result) {
  if (result != cudaSuccess) {
    throw std::runtime_error{cudaGetErrorString(result)};
  }
}

/// Loads kernels now: loading one later waits for the device, and would be timed.
template <class... Kernels>
void preload(Kernels... kernels) {
  cudaFuncAttributes unused{};
  (must(cudaFuncGetAttributes(&unused, kernels)), ...);
}

inline double median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return values.at(values.size() / 2);
}

/// A stream, and a pointer for each thread.
class rig {
 public:
  rig() {
    must(cudaEventCreate(&start_));
    must(cudaEventCreate(&end_));
  }
  rig(const rig&) = delete;
  rig& operator=(const rig&) = delete;
  ~rig() {
    cudaEventDestroy(start_);
    cudaEventDestroy(end_);
  }

  /// Milliseconds between events on either side of one launch.
  template <class... Parameters, class... Arguments>
  double run(unsigned threads, void (*kernel)(Parameters...), Arguments... arguments) {
    must(cudaEventRecord(start_, stream.get()));
    kernel<<<threads / block_threads, block_threads, 0, stream.get()>>>(arguments...);
    must(cudaGetLastError());
    must(cudaEventRecord(end_, stream.get()));
    must(cudaEventSynchronize(end_));
    float ms = 0;
    must(cudaEventElapsedTime(&ms, start_, end_));
    return ms;
  }

  template <class T>
  std::vector<T> read(const T* source, std::size_t count) const {
    std::vector<T> values(count);
    must(cudaMemcpy(static_cast<void*>(values.data()), static_cast<const void*>(source),
                    count * sizeof(T), cudaMemcpyDeviceToHost));
    return values;
  }

  [[nodiscard]] std::size_t nulls(unsigned threads) const {
    const std::vector<unsigned*> all = read(blocks.data(), threads);
    return static_cast<std::size_t>(std::count(all.begin(), all.end(), nullptr));
  }

  vramkit::stream stream;
  vramkit::device_buffer<unsigned*> blocks{full_grid, stream};

 private:
  cudaEvent_t start_ = nullptr;
  cudaEvent_t end_ = nullptr;
};

}  // namespace kernel_bench
