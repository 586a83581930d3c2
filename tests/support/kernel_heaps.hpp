#pragma once

#include <support/kernel_actor.hpp>
#include <vramkit/pool.hpp>
#include <vramkit/stream.hpp>
#include <vramkit_sim/sim.hpp>

#include <cstddef>
#include <vector>

namespace vramkit_test {

inline vramkit::pool limited_pool(std::size_t bytes) {
  vramkit::pool_options options;
  options.limit = bytes;
  return vramkit::pool::create(options);
}

/// Whether one block can be had. It is written, which the simulation refuses if it is not backed.
inline bool serves(const vramkit::kernel_allocator& allocator, std::size_t bytes) {
  const vramkit::stream stream;
  const kernel_actor thread{allocator};
  void* block = thread.allocate(bytes);
  if (block != nullptr) {
    vramkit_sim::write(stream, block, bytes);
    stream.synchronize();
  }
  thread.deallocate(block);
  return block != nullptr;
}

/// Fills the heap with blocks of the sizes that `next` gives, empties it, and says how much it
/// took.
template <class Next>
std::size_t capacity(const vramkit::kernel_allocator& allocator, Next next) {
  const kernel_actor thread{allocator};
  std::vector<void*> blocks;
  std::size_t total = 0;
  for (std::size_t bytes = next(); blocks.emplace_back(thread.allocate(bytes)) != nullptr;
       bytes = next()) {
    total += bytes;
  }
  for (void* block : blocks) {
    thread.deallocate(block);
  }
  return total;
}

}  // namespace vramkit_test
