#pragma once

#include <vramkit/pool.hpp>
#include <vramkit/types/stream_ref.hpp>

#include <thrust/system/cuda/execution_policy.h>

#include <cstddef>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

/// Serves an algorithm's temporary storage. It carries the stream, since Thrust passes none.
class thrust_scratch_allocator {
 public:
  using value_type = char;

  thrust_scratch_allocator(stream_ref stream, const pool& source)
      : stream_{stream}, source_{source} {}

  char* allocate(std::size_t bytes) { return static_cast<char*>(source_.allocate(stream_, bytes)); }
  void deallocate(char* block, std::size_t bytes) noexcept {
    source_.deallocate(stream_, block, bytes);
  }

 private:
  stream_ref stream_;
  pool source_;
};

}  // namespace detail

/// Runs a Thrust algorithm on `stream` with temporary storage from `source`, and waits for it.
/// The policy keeps the pool alive; the stream must outlive the policy.
[[nodiscard]] inline auto exec_policy(stream_ref stream, const pool& source = default_pool()) {
  return thrust::cuda::par(detail::thrust_scratch_allocator{stream, source}).on(stream.get());
}

/// Like `exec_policy`, but waits only where the algorithm hands a result to the host.
[[nodiscard]] inline auto exec_policy_nosync(stream_ref stream,
                                             const pool& source = default_pool()) {
  return thrust::cuda::par_nosync(detail::thrust_scratch_allocator{stream, source})
      .on(stream.get());
}

VRAMKIT_NAMESPACE_END
