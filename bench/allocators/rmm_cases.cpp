// The linter reads this file also where the peer is not installed.
#if __has_include(<rmm/version_config.hpp>)

#include "workloads/common_cases.hpp"

#include <rmm/aligned.hpp>
#include <rmm/mr/cuda_memory_resource.hpp>
#include <rmm/mr/pool_memory_resource.hpp>
#include <rmm/version_config.hpp>

#include <cstddef>
#include <string>

namespace vramkit_bench {
namespace {

class rmm_allocator {
 public:
  void* allocate(cudaStream_t stream, std::size_t bytes) {
    return pool_.allocate(cuda::stream_ref{stream}, bytes, rmm::CUDA_ALLOCATION_ALIGNMENT);
  }
  void deallocate(cudaStream_t stream, void* block, std::size_t bytes) {
    pool_.deallocate(cuda::stream_ref{stream}, block, bytes, rmm::CUDA_ALLOCATION_ALIGNMENT);
  }

 private:
  rmm::mr::pool_memory_resource pool_{rmm::mr::cuda_memory_resource{}, 0};
};

}  // namespace

void add_rmm_cases(suite& all) {
  all.versions["RMM"] = std::to_string(RMM_VERSION_MAJOR) + "." + std::to_string(RMM_VERSION_MINOR);
  add_common_cases<rmm_allocator>(all, "rmm");
  add_shape_cases<rmm_allocator>(all, "rmm");
}

}  // namespace vramkit_bench

#endif
