#pragma once

#include <vramkit/kernel_allocator_ref.cuh>
#include <vramkit/pool.hpp>
#include <vramkit/stream.hpp>
#include <vramkit/types/kernel_allocator_failures.hpp>
#include <vramkit/types/kernel_allocator_options.hpp>

#include <cstddef>
#include <memory>

VRAMKIT_NAMESPACE_BEGIN

namespace detail::kernel {
class allocator_state;
}  // namespace detail::kernel

/// Owns a heap that kernels allocate from, and that grows while they run. Its pages count against
/// the pool's limit. Plain C++ can own one too.
class kernel_allocator {
 public:
  explicit kernel_allocator(const pool& limits = default_pool(),
                            const kernel_allocator_options& options = {});
  kernel_allocator(const kernel_allocator&) = delete;
  kernel_allocator& operator=(const kernel_allocator&) = delete;
  /// Waits for the streams given to `ref` and `declare_use`, then frees every block.
  ~kernel_allocator();

  /// For kernels queued on `stream` from now on.
  [[nodiscard]] kernel_allocator_ref ref(stream_ref stream) const;

  /// Makes `trim` and the destructor wait for `stream` too: one that copies a block, or runs a
  /// graph that was captured with an earlier ref.
  void declare_use(stream_ref stream) const;

  /// Grows the space for blocks to at least `bytes` in all, or throws `out_of_memory`. Waits for
  /// no kernel.
  void reserve(std::size_t bytes);

  /// Waits for the streams given to `ref`, returns every empty page, and says how many bytes.
  /// Meanwhile no other thread may launch a kernel that uses this allocator.
  std::size_t trim();

  /// What nvidia-smi charges for the heap and its records.
  [[nodiscard]] std::size_t held_bytes() const;

  /// The counts over all streams, once `stream`'s work is done. Waits for that stream alone.
  [[nodiscard]] kernel_allocator_failures failures(stream_ref stream) const;

 private:
  std::shared_ptr<detail::kernel::allocator_state> state_;
};

VRAMKIT_NAMESPACE_END

#if VRAMKIT_HAS_DEFINITIONS
#include <vramkit/detail/kernel/allocator_state.hpp>

VRAMKIT_NAMESPACE_BEGIN

VRAMKIT_DEFINITION kernel_allocator::kernel_allocator(const pool& limits,
                                                      const kernel_allocator_options& options)
    : state_{detail::kernel::allocator_state::open(limits, options)} {}

VRAMKIT_DEFINITION kernel_allocator::~kernel_allocator() { state_->close(); }

VRAMKIT_DEFINITION kernel_allocator_ref kernel_allocator::ref(stream_ref stream) const {
  return detail::kernel::ref_access::make(state_->view_for(stream));
}

VRAMKIT_DEFINITION void kernel_allocator::declare_use(stream_ref stream) const {
  state_->declare_use(stream);
}

VRAMKIT_DEFINITION void kernel_allocator::reserve(std::size_t bytes) { state_->reserve(bytes); }
VRAMKIT_DEFINITION std::size_t kernel_allocator::trim() { return state_->trim(); }

VRAMKIT_DEFINITION std::size_t kernel_allocator::held_bytes() const {
  return state_->stats().held_bytes;
}

VRAMKIT_DEFINITION kernel_allocator_failures kernel_allocator::failures(stream_ref stream) const {
  return state_->failures(stream);
}

VRAMKIT_NAMESPACE_END
#endif
