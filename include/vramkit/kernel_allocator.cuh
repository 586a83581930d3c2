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

/// Owns a heap that kernels allocate from, which starts at 4 MiB and grows while they run. Plain
/// C++ can own one too. Its pages count against the pool's limit and the process's, but are not in
/// the pool's `stats()`. At a limit it first takes the pools' idle pages. Pools never take its
/// pages: call `trim`.
///
/// It can wait for its streams one by one only if each is a default stream or a `vramkit::stream`,
/// which it keeps alive. Once it has been given a plain stream, a capturing one or more than 64, or
/// has been installed, only a wait for the whole context covers its kernels.
///
/// If the driver keeps failing while the heap's records are copied, `ref`, `trim` and `failures`
/// throw `error` from then on. The live blocks stay intact.
class kernel_allocator {
 public:
  /// Makes a heap on the device of `limits`, which needs compute capability 7.0. Throws
  /// `out_of_memory`, `std::invalid_argument` for a patience out of range, and `error` with the
  /// cause `unsupported` on a device without virtual memory.
  explicit kernel_allocator(const pool& limits = default_pool(),
                            const kernel_allocator_options& options = {});
  kernel_allocator(const kernel_allocator&) = delete;
  kernel_allocator& operator=(const kernel_allocator&) = delete;

  /// Waits for the streams given to `ref` and `declare_use`, then frees every block. The driver
  /// then waits for all running work, which disturbs no graph capture.
  ///
  /// If only a wait for the whole context would cover its kernels, it waits for nothing, and the
  /// pages stay until the next `synchronize_and_trim()` of a pool on the device.
  ~kernel_allocator();

  /// A ref for kernels that are queued on `stream` from now on, which may be kept while the
  /// allocator lives. For a graph that will run on another stream, take it during the capture. Does
  /// not wait. Throws `std::invalid_argument` for another device's stream.
  [[nodiscard]] kernel_allocator_ref ref(stream_ref stream) const;

  /// Makes `trim` and the destructor wait for `stream` too: one that copies a block, or runs a
  /// graph that was captured with an earlier ref. Does not wait. Throws as `ref` does.
  void declare_use(stream_ref stream) const;

  /// Grows the space for blocks to at least `bytes` in all, and waits for no kernel. Allow for
  /// rounding: a fifth more for blocks of up to 8 KiB, up to twice for larger ones, and
  /// 2 to 8 MiB for each size class in use. Throws `out_of_memory`, or `std::length_error`
  /// for a size that no device has.
  void reserve(std::size_t bytes);

  /// Gives back every page with no live block, reserved ones too, and returns how many bytes.
  /// Meanwhile no other thread may launch a kernel that uses this allocator.
  ///
  /// It first waits for the streams given to `ref` and `declare_use`, or else for the whole
  /// context, which ruins every graph capture in progress.
  std::size_t trim();

  /// What nvidia-smi charges for the heap and its records. Does not wait.
  [[nodiscard]] std::size_t held_bytes() const;

  /// The counts over all streams, once `stream`'s work is done. Waits for that stream, and
  /// throws `error` with the cause `capturing` if it is capturing a graph.
  ///
  /// It reads a counter of each file that includes `installed_kernel_allocator.cuh`. CUDA loads
  /// such a file's data at its first use, and may wait for other streams' kernels to do so.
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
