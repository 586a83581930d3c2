#pragma once

#include <vramkit/pool.hpp>

#include <cstddef>

namespace vramkit_bench {
// Each file needs a type of its own. Hidden visibility does not keep the linker from merging the
// std::thread that runs a timed loop, and both kinds would then be timed in the code of one.
namespace {  // NOLINT(misc-anonymous-namespace-in-header)

class vramkit_allocator {
 public:
  explicit vramkit_allocator(const vramkit::pool_options& options = {})
      : pool_{vramkit::pool::create(options)} {}

  void* allocate(vramkit::stream_ref stream, std::size_t bytes) {
    return pool_.allocate(stream, bytes);
  }
  void deallocate(vramkit::stream_ref stream, void* block, std::size_t bytes) {
    pool_.deallocate(stream, block, bytes);
  }

 private:
  vramkit::pool pool_;
};

}  // namespace
}  // namespace vramkit_bench
