#pragma once

#include <vramkit/pool.hpp>

#include <cuda_runtime.h>

#include <cstddef>

namespace vramkit_test {

/// Fills a block and, 50 ms later, counts the words that someone else has changed.
void occupy(cudaStream_t stream, void* block, std::size_t bytes, unsigned word);

/// On stream 0 of a file built with per-thread default streams.
void* occupy_and_free_per_thread(const vramkit::pool& pool, std::size_t bytes, unsigned word);
cudaStream_t stream_zero_per_thread();

}  // namespace vramkit_test
