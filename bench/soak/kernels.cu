#include "kernels.hpp"

#include <harness/check_runtime.hpp>

#include <cuda_runtime.h>

#include <algorithm>

namespace vramkit_soak {
namespace {

using vramkit_bench::check_runtime;

constexpr std::size_t word_bytes = sizeof(std::uint64_t);
constexpr unsigned block_threads = 512;

__device__ tally totals;

__device__ std::uint64_t word_at(const pattern& block, std::size_t index) {
  return block.key + (index * 0x9E37'79B9'7F4A'7C15U);
}
__device__ std::size_t first_index() {
  return (std::size_t{blockIdx.x} * blockDim.x) + threadIdx.x;
}
__device__ std::size_t grid_threads() { return std::size_t{gridDim.x} * blockDim.x; }

__device__ void compare(const pattern& block, std::size_t index, std::uint64_t found,
                        std::uint64_t expected) {
  if (found != expected && atomicAdd(&totals.wrong_words, 1) == 0) {
    totals.block = block;
    totals.index = index;
    totals.found = found;
    totals.expected = expected;
  }
}

__global__ void fill_words(pattern block) {
  const std::size_t whole = block.bytes / word_bytes;
  for (std::size_t i = first_index(); i < whole; i += grid_threads()) {
    static_cast<std::uint64_t*>(block.start)[i] = word_at(block, i);
  }
  if (const std::size_t i = first_index(); i < block.bytes % word_bytes) {
    static_cast<unsigned char*>(block.start)[(whole * word_bytes) + i] =
        static_cast<unsigned char>(word_at(block, whole) >> (8 * i));
  }
}

__global__ void check_words(pattern block, unsigned wait_microseconds) {
  constexpr long long cycles_per_microsecond = 1500;  // near enough on any card
  for (const long long end = clock64() + (wait_microseconds * cycles_per_microsecond);
       clock64() < end;) {
  }
  const std::size_t whole = block.bytes / word_bytes;
  for (std::size_t i = first_index(); i < whole; i += grid_threads()) {
    compare(block, i, static_cast<const std::uint64_t*>(block.start)[i], word_at(block, i));
  }
  if (first_index() == 0) {
    const std::size_t rest = block.bytes % word_bytes;
    const auto* last = static_cast<const unsigned char*>(block.start) + (whole * word_bytes);
    std::uint64_t found = 0;
    for (std::size_t i = 0; i < rest; ++i) {
      found |= std::uint64_t{last[i]} << (8 * i);
    }
    compare(block, whole, found, word_at(block, whole) & ((std::uint64_t{1} << (8 * rest)) - 1));
    atomicAdd(&totals.checked_words, whole + (rest > 0 ? 1 : 0));
  }
}

template <class... Arguments>
void launch(void (*kernel)(pattern, Arguments...), cudaStream_t stream, const pattern& block,
            Arguments... arguments) {
  // Few enough blocks that several streams' kernels run side by side.
  const auto blocks = static_cast<unsigned>(std::min<std::size_t>(1 + (block.bytes >> 16U), 96));
  cudaError_t result = cudaErrorMemoryAllocation;
  while (result == cudaErrorMemoryAllocation) {  // until the neighbour lets go
    kernel<<<blocks, block_threads, 0, stream>>>(block, arguments...);
    result = cudaGetLastError();
  }
  check_runtime(result);
}

}  // namespace

void fill(cudaStream_t stream, const pattern& block) { launch(fill_words, stream, block); }

void check(cudaStream_t stream, const pattern& block, unsigned wait_microseconds) {
  launch(check_words, stream, block, wait_microseconds);
}

tally take_tally() {
  tally taken;
  const tally none;
  check_runtime(cudaDeviceSynchronize());
  check_runtime(cudaMemcpyFromSymbol(&taken, totals, sizeof taken));
  check_runtime(cudaMemcpyToSymbol(totals, &none, sizeof none));
  check_runtime(cudaDeviceSynchronize());
  return taken;
}

}  // namespace vramkit_soak
