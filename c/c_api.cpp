#include <vramkit/interop/c_api.h>
#include <vramkit/detail/parse_size.hpp>
#include <vramkit/process_limit.hpp>
#include <vramkit/report.hpp>

#include "shared_pools.hpp"
#include "torch_symbols.hpp"

#include <atomic>
#include <cstdio>
#include <stdexcept>
#include <string>

namespace {

using vramkit_c::find_pool;
using vramkit_c::open_pool;
using vramkit_c::optional_device;
using vramkit_c::shared_pool;
using vramkit_c::shared_pools;

thread_local std::string last_error;
std::atomic<int> torch_captures{0};

vramkit_status fail(vramkit_status status, const std::exception& cause) {
  last_error = cause.what();
  return status;
}

template <class Action>
vramkit_status attempt(const Action& action) noexcept {
  try {
    action();
    return VRAMKIT_SUCCESS;
  } catch (const vramkit::out_of_memory& cause) {
    return fail(VRAMKIT_OUT_OF_MEMORY, cause);
  } catch (const std::logic_error& cause) {
    return fail(VRAMKIT_BAD_ARGUMENT, cause);
  } catch (const std::exception& cause) {
    return fail(VRAMKIT_FAILURE, cause);
  }
}

template <class T>
T& required(T* argument, const char* name) {
  if (argument == nullptr) {
    throw std::invalid_argument{std::string{"vramkit: the argument "} + name + " is null"};
  }
  return *argument;
}

/// False if the stream is in a capture that has failed, when the driver will not say whose it is.
bool try_declare_use(const vramkit::pool& pool, vramkit::stream_ref stream, const void* block) {
  return !vramkit::detail::fails_from(vramkit::error_cause::capturing,
                                      [&] { pool.declare_use(stream, block); });
}

void free_behind_both(const vramkit::pool& pool, vramkit::stream_ref own,
                      vramkit::stream_ref current, void* block, std::size_t bytes) {
  // In a forked child or at exit the free does nothing, and declaring a use would throw.
  if (current.get() == own.get() || !vramkit::detail::context_of(pool).is_alive() ||
      try_declare_use(pool, current, block)) {
    pool.deallocate(own, block, bytes);
    return;
  }
  // No event can mark the work from before that capture. A free on its stream is left to a wait
  // for the whole context, which covers all but a graph that `own` may be feeding.
  try_declare_use(pool, own, block);
  pool.deallocate(current, block, bytes);
}

/// PyTorch's own allocator waits for the device before it gives up, unless a graph is being
/// captured.
void* allocate_or_wait(const vramkit::pool& pool, cudaStream_t stream, std::size_t bytes) {
  try {
    return pool.allocate(stream, bytes);
  } catch (const vramkit::out_of_memory&) {
    if (torch_captures > 0 || vramkit::detail::pool_access::core(pool)->unmarked_bytes() == 0 ||
        vramkit::detail::fails_from(vramkit::error_cause::capturing,
                                    [&] { pool.synchronize_and_trim(); })) {
      throw;
    }
  }
  return pool.allocate(stream, bytes);
}

/// 0 if no live block starts there.
std::size_t size_of_block(const shared_pool& shared, const void* block) {
  return shared.core().size_of(reinterpret_cast<CUdeviceptr>(block));
}

/// PyTorch gives every device's default stream the same handle.
void declare_other_legacy_streams(const shared_pool& owner, const void* block) {
  for (shared_pool* other : shared_pools) {
    if (other != nullptr && other != &owner) {
      owner.pool.declare_use(other->legacy_follower(), block);
    }
  }
}

}  // namespace

const char* vramkit_last_error() { return last_error.c_str(); }

vramkit_status vramkit_stats(int device, vramkit_pool_stats* stats) {
  return attempt([&] {
    const shared_pool* shared = find_pool(device);
    const auto now = shared != nullptr ? shared->pool.stats() : vramkit::pool_stats{};
    required(stats, "stats") = {now.in_use_bytes, now.rounding_bytes, now.idle_bytes,
                                now.graph_bytes,  now.held_bytes,     now.peak_held_bytes,
                                now.live_blocks,  now.rejected_frees};
  });
}

vramkit_status vramkit_trim(int device, int wait, size_t* returned_bytes) {
  return attempt([&] {
    std::size_t& returned = required(returned_bytes, "returned_bytes");
    returned = 0;
    if (const shared_pool* shared = find_pool(device)) {
      returned = wait != 0 ? shared->pool.synchronize_and_trim() : shared->pool.trim();
    }
  });
}

vramkit_status vramkit_set_limit(int device, const char* limit, size_t* limit_bytes) {
  return attempt([&] {
    std::size_t& in_force = required(limit_bytes, "limit_bytes");
    const auto wanted = limit != nullptr ? vramkit::detail::parse_size(limit, "the limit")
                                         : vramkit::memory_limit{};
    const int named = vramkit::detail::resolve_device(optional_device(device));
    in_force = vramkit::set_process_limit(wanted, named).value_or(0);
    if (device < 0) {  // a rank may choose its device only later
      const int count = vramkit::detail::device_count();
      for (int other = 0; other < count; ++other) {
        if (other != named) {
          vramkit::set_process_limit(wanted, other);
        }
      }
    }
  });
}

vramkit_status vramkit_report(int device, int json, const char** text) {
  return attempt([&] {
    thread_local std::string last_report;
    const auto lines = vramkit::report(optional_device(device));
    last_report = json != 0 ? vramkit::to_json(lines) : vramkit::detail::format_report(lines);
    required(text, "text") = last_report.c_str();
  });
}

vramkit_status vramkit_cupy_alloc(size_t bytes, int device, cudaStream_t stream,
                                  vramkit_cupy_block* block) {
  return attempt([&] {
    vramkit_cupy_block& made = required(block, "block");
    const vramkit::pool& pool = open_pool(device).pool;
    made = {pool.allocate(stream, bytes), bytes, pool.device(), stream,
            vramkit::detail::thread_serial()};
  });
}

vramkit_status vramkit_cupy_free(const vramkit_cupy_block* block, cudaStream_t current) {
  return attempt([&] {
    if (required(block, "block").pointer == nullptr) {
      return;
    }
    const shared_pool& shared = open_pool(block->device);
    if (shared.core().context().is_alive() &&
        size_of_block(shared, block->pointer) != block->bytes) {
      shared.core().count_rejected_free();
      throw std::invalid_argument{
          "vramkit: no live block of that size starts at that address. Was it freed already?"};
    }
    CUstream own = vramkit::detail::handle_here(block->private_stream, block->private_thread);
    free_behind_both(shared.pool, own, current, block->pointer, block->bytes);
  });
}

vramkit_status vramkit_torch_check() {
  return attempt([] {
    if (!vramkit_c::torch_stream_calls{}.are_found()) {
      throw std::runtime_error{
          "vramkit: no loaded libc10_cuda.so has c10::cuda::getCurrentCUDAStream and "
          "CUDAStream::stream, so a free could not wait for PyTorch's current stream. This "
          "build of PyTorch is not supported"};
    }
  });
}

void* vramkit_torch_alloc(size_t bytes, int device, cudaStream_t stream) {
  if (bytes == 0) {
    return nullptr;
  }
  try {
    shared_pool& shared = open_pool(device);
    // Asked once now, so that this thread's end is noticed even if its first free comes then.
    [[maybe_unused]] thread_local const auto asked = vramkit_c::torch_current_stream(device);
    void* block = allocate_or_wait(shared.pool, stream, bytes);
    shared.most_torch_bytes.raise(shared.torch_bytes += bytes);
    shared.most_held_bytes.raise(shared.core().budget().held_bytes());
    return block;
  } catch (const vramkit::out_of_memory& refusal) {
    // Batch-size searches know the error by its first words.
    vramkit_c::throw_torch_out_of_memory(std::string{"CUDA out of memory. "} + refusal.what());
    throw;
  }
}

void vramkit_torch_free(void* block, size_t bytes, int device, cudaStream_t stream) {
  if (block == nullptr) {
    return;
  }
  try {
    shared_pool& shared = open_pool(device);
    shared.torch_bytes -= bytes;
    // PyTorch's allocator keeps a block for its own stream, and programs rely on that: they use it
    // on the current stream unrecorded, and order the two streams only before the next allocation.
    const auto current = vramkit_c::torch_current_stream(device);
    free_behind_both(shared.pool, stream, current.value_or(stream), block, bytes);
  } catch (const std::exception& cause) {
    static_cast<void>(std::fprintf(stderr, "%s, so a free was ignored\n", cause.what()));
  }
}

void vramkit_torch_record_stream(void* block, cudaStream_t stream) {
  for (const shared_pool* shared : shared_pools) {
    if (shared != nullptr && block != nullptr && size_of_block(*shared, block) != 0) {
      shared->pool.declare_use(stream, block);
      if (stream == nullptr || stream == CU_STREAM_LEGACY) {
        declare_other_legacy_streams(*shared, block);
      }
      return;
    }
  }
}

void vramkit_torch_empty_cache() {
  for (const shared_pool* shared : shared_pools) {
    if (shared != nullptr) {
      torch_captures > 0 ? shared->pool.trim() : shared->pool.synchronize_and_trim();
    }
  }
}

void vramkit_torch_set_memory_fraction(double fraction, int device) {
  vramkit::set_process_limit(vramkit::fraction_of_total{fraction}, optional_device(device));
}

void vramkit_torch_begin_capture() { ++torch_captures; }

void vramkit_torch_end_capture() {
  int known = torch_captures;
  while (known > 0 && !torch_captures.compare_exchange_weak(known, known - 1)) {
  }
}

vramkit_status vramkit_torch_stats(int device, int reset_peaks, vramkit_torch_usage* usage) {
  return attempt([&] {
    required(usage, "usage") = {};
    shared_pool* shared = find_pool(device);
    if (shared == nullptr) {
      return;
    }
    const std::size_t allocated = shared->torch_bytes;
    const std::size_t held = shared->core().budget().held_bytes();
    if (reset_peaks != 0) {
      shared->most_torch_bytes.restart(allocated);
      shared->most_held_bytes.restart(held);
    }
    shared->most_held_bytes.raise(held);
    *usage = {allocated, shared->most_torch_bytes.peak(), held, shared->most_held_bytes.peak()};
  });
}
