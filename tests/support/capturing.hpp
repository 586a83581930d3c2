#pragma once

#include <support/graph.hpp>
#include <support/pool_checks.hpp>
#include <vramkit/pool.hpp>

#include <gtest/gtest.h>

#include <cstddef>
#include <cstdint>
#include <utility>

namespace vramkit_test {

/// A pool and two plain streams, for tests of what graphs keep.
class capturing : public testing::Test {
 protected:
  struct block {
    void* data = nullptr;
    std::size_t bytes = 0;

    [[nodiscard]] CUdeviceptr address() const { return reinterpret_cast<CUdeviceptr>(data); }
  };

  static vramkit::pool make_pool(vramkit::memory_limit limit = {}) {
    use_device();
    vramkit::pool_options options;
    options.limit = limit;
    return vramkit::pool::create(options);
  }

  [[nodiscard]] block filled(vramkit::stream_ref stream, std::size_t bytes,
                             std::uint32_t word = 0) const {
    const block made{pool.allocate(stream, bytes), bytes};
    must(VRAMKIT_DRIVER(cuMemsetD32Async)(made.address(), word, bytes / 4, stream.get()));
    return made;
  }

  void free(vramkit::stream_ref stream, block freed) const {
    pool.deallocate(stream, freed.data, freed.bytes);
  }

  /// Copies the last word of one block to the last of another.
  static void pass_on(block from, block to, CUstream stream) {
    must(VRAMKIT_DRIVER(cuMemcpyAsync)(to.address() + to.bytes - 4, from.address() + from.bytes - 4,
                                       4, stream));
  }

  static std::uint32_t last_word(block from, CUstream stream) {
    std::uint32_t word = 0;
    pass_on(from, {&word, 4}, stream);
    must(VRAMKIT_DRIVER(cuStreamSynchronize)(stream));
    return word;
  }

  /// Each block takes over the word of the one before, which is then freed. Returns the last.
  template <class SizeOf>
  [[nodiscard]] block chain(CUstream stream, std::uint32_t word, std::size_t steps,
                            const SizeOf& size_of) const {
    block latest = filled(stream, size_of(0), word);
    for (std::size_t step = 1; step < steps; ++step) {
      const block next = filled(stream, size_of(step));
      pass_on(latest, next, stream);
      free(stream, std::exchange(latest, next));
    }
    return latest;
  }

  [[nodiscard]] std::size_t held_after_trim() const {
    pool.synchronize_and_trim();
    validate(pool);
    return pool.stats().held_bytes;
  }

  [[nodiscard]] bool empties() const {
    return soon([this] { return held_after_trim() == 0; });
  }

  vramkit::pool pool = make_pool();
  plain_stream own_a = make_plain_stream();
  plain_stream own_b = make_plain_stream();
  CUstream a = own_a.get();
  CUstream b = own_b.get();
};

}  // namespace vramkit_test
