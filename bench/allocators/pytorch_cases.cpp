// The linter reads this file also where the peer is not installed.
#if __has_include(<c10/cuda/CUDACachingAllocator.h>)

#include "workloads/common_cases.hpp"

#include <c10/core/AllocatorConfig.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAFunctions.h>
#include <torch/headeronly/version.h>

#include <cstddef>
#include <stdexcept>

namespace vramkit_bench {
namespace {

namespace torch_cache = c10::cuda::CUDACachingAllocator;

/// The process has one allocator, so an instance is a spell between two emptyings of it.
template <bool Expandable>
class pytorch_allocator {
 public:
  pytorch_allocator() {
    torch_cache::init(c10::cuda::device_count());
    c10::CachingAllocator::setAllocatorSettings(Expandable ? "expandable_segments:True"
                                                           : "expandable_segments:False");
    [[maybe_unused]] static const bool checked = (check_mode(), true);
  }
  pytorch_allocator(const pytorch_allocator&) = delete;
  pytorch_allocator& operator=(const pytorch_allocator&) = delete;
  ~pytorch_allocator() { torch_cache::emptyCache(); }

  void* allocate(cudaStream_t stream, std::size_t bytes) {
    return cache_->raw_alloc_with_stream(bytes, stream);
  }
  void deallocate(cudaStream_t /*stream*/, void* block, std::size_t /*bytes*/) {
    cache_->raw_delete(block);
  }

 private:
  void check_mode() {
    cudaStream_t stream = shared_streams(1).front();
    deallocate(stream, allocate(stream, 1), 1);
    const auto segments = torch_cache::snapshot().segments;
    if (segments.size() != 1 || segments.front().is_expandable != Expandable) {
      throw std::runtime_error{"PyTorch's allocator did not start empty in the mode asked for"};
    }
    torch_cache::emptyCache();
  }

  torch_cache::CUDAAllocator* cache_ = torch_cache::get();
};

}  // namespace

void add_pytorch_cases(suite& all) {
  all.versions["PyTorch"] = TORCH_VERSION;
  add_common_cases<pytorch_allocator<false>>(all, "pytorch");
  add_common_cases<pytorch_allocator<true>>(all, "pytorch_expandable");
  add_shape_cases<pytorch_allocator<true>>(all, "pytorch_expandable");
}

}  // namespace vramkit_bench

#endif
