#include "harness/check_runtime.hpp"
#include "harness/rig.hpp"

namespace vramkit_bench {
namespace {

constexpr long long busy_cycles = 100'000;

__global__ void spin_and_fill(unsigned* words, std::size_t count) {
  const long long start = clock64();
  while (clock64() - start < busy_cycles) {
  }
  const unsigned stride = gridDim.x * blockDim.x;
  for (std::size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += stride) {
    words[i] = threadIdx.x;
  }
}

}  // namespace

void launch_scratch_kernel(cudaStream_t stream, void* scratch, std::size_t bytes) {
  spin_and_fill<<<4, 256, 0, stream>>>(static_cast<unsigned*>(scratch), bytes / sizeof(unsigned));
  check_runtime(cudaGetLastError());
}

}  // namespace vramkit_bench
