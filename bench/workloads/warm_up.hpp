#pragma once

#include "harness/rig.hpp"

#include <vector>

namespace vramkit_bench {

/// Pays an allocator's one-time costs on a throwaway instance, so that the next is fresh but finds
/// the context and the streams warm.
template <class Allocator>
void warm_up(const std::vector<cudaStream_t>& streams) {
  constexpr std::size_t bytes = 4096;
  Allocator allocator;
  for (cudaStream_t stream : streams) {
    allocator.deallocate(stream, allocator.allocate(stream, bytes), bytes);
  }
  synchronize_device();
}

}  // namespace vramkit_bench
