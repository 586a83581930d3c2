#include "slow_work.cuh"

namespace vramkit_test {

void* occupy_and_free_per_thread(const vramkit::pool& pool, std::size_t bytes, unsigned word) {
  void* block = pool.allocate(nullptr, bytes);
  occupy(cudaStreamPerThread, block, bytes, word);
  pool.deallocate(nullptr, block, bytes);
  return block;
}

cudaStream_t stream_zero_per_thread() { return vramkit::stream_ref{nullptr}.get(); }

}  // namespace vramkit_test
