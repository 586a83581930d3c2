#pragma once

#include <vramkit/detail/driver/owned_stream.hpp>
#include <vramkit/detail/ledger/device_ledger.hpp>
#include <vramkit/types/device_heap.hpp>

#include <algorithm>
#include <array>
#include <cstddef>
#include <memory>
#include <optional>
#include <string>

// Everything here needs a current context on the ledger's device, and relaxed capture mode.

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

/// The driver takes the heap's memory at the first launch of a kernel that refers to `malloc`. This
/// one is given a null pointer, so it never makes the call.
inline constexpr const char* heap_commit_ptx = R"(
.version 6.0
.target sm_50
.address_size 64
.extern .func (.param .b64 block) malloc(.param .b64 bytes);
.visible .entry vramkit_commit_heap(.param .u64 result)
{
  .reg .pred %unused;
  .reg .b64 %out, %block;
  ld.param.u64 %out, [result];
  setp.eq.u64 %unused, %out, 0;
  @%unused bra DONE;
  {
    .param .b64 size;
    .param .b64 returned;
    st.param.b64 [size], 16;
    call.uni (returned), malloc, (size);
    ld.param.b64 %block, [returned];
  }
  st.u64 [%out], %block;
DONE:
  ret;
}
)";

inline void launch_heap_commit() {
  constexpr const char* action = "taking the in-kernel heap";
  CUmodule loaded = nullptr;
  check(cuda().module_load(&loaded, heap_commit_ptx), action);
  const std::unique_ptr<CUmod_st, decltype(cuda_api::module_unload)> unload{loaded,
                                                                            cuda().module_unload};
  CUfunction kernel = nullptr;
  check(cuda().module_function(&kernel, loaded, "vramkit_commit_heap"), action);
  const owned_stream stream;
  CUdeviceptr no_result = 0;
  std::array<void*, 1> arguments{&no_result};
  check(
      cuda().launch_kernel(kernel, 1, 1, 1, 1, 1, 1, 0, stream.handle(), arguments.data(), nullptr),
      action);
  check(cuda().stream_synchronize(stream.handle()), action);
}

inline std::size_t heap_limit() {
  std::size_t bytes = 0;
  check(cuda().context_get_limit(&bytes, CU_LIMIT_MALLOC_HEAP_SIZE), "reading the heap's size");
  return bytes;
}

inline CUresult set_heap_limit(std::size_t bytes) {
  return cuda().context_set_limit(CU_LIMIT_MALLOC_HEAP_SIZE, bytes);
}

[[noreturn]] inline void throw_no_room_for_heap(const device_ledger& ledger, std::size_t bytes,
                                                memory_bound bound) {
  memory_shortage shortage;
  shortage.bound = bound;
  shortage.requested_bytes = bytes;
  shortage.held_bytes = ledger.page_bytes();
  shortage.device_free_bytes = device_ledger::free_bytes();
  for (const auto& pool : ledger.accounts()) {
    shortage.in_use_bytes += pool->stats().in_use_bytes;
  }
  throw out_of_memory{
      shortage,
      "out of memory: device " + std::to_string(ledger.device()) +
          " has no room for an in-kernel heap of " + format_bytes(bytes) + ". It has " +
          format_bytes(shortage.device_free_bytes) + " free, of which " +
          format_bytes(ledger.headroom()) + " is left for loading kernels; the pools hold " +
          format_bytes(shortage.held_bytes) + ", with " + format_bytes(shortage.in_use_bytes) +
          " in use. Ask for a smaller heap, or reserve it before allocating"};
}

/// The answer to a request that comes after the heap was taken.
inline device_heap already_taken(const device_heap& heap, std::size_t bytes) {
  if (bytes > heap.granted_bytes) {
    throw error{error_cause::heap_too_late,
                "too late for an in-kernel heap of " + format_bytes(bytes) +
                    ": its size was fixed at " + format_bytes(heap.granted_bytes) +
                    ". Reserve the largest size once, before any kernel is launched from a "
                    "module that uses malloc or new"};
  }
  return heap;
}

/// Takes the heap at the size that is set. Empty if the card has no room.
inline std::optional<device_heap> commit_heap(attribution& books, const measurement& watch,
                                              std::size_t granted) {
  try {
    launch_heap_commit();
  } catch (const error& failure) {
    watch.book("kept after a failed heap reservation", watch.change().value_or(0));
    if (failure.driver_code() == CUDA_ERROR_OUT_OF_MEMORY ||
        failure.driver_code() == CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES) {
      return std::nullopt;
    }
    throw;
  }
  device_heap heap{granted, std::nullopt};
  books.set_heap(heap);  // first, so that the measurement leaves the heap's own line out
  if (const auto support = watch.change()) {
    watch.book("support for in-kernel malloc", *support);
    const auto charged = static_cast<std::ptrdiff_t>(as_charged(granted)) + *support;
    heap.charged_bytes = static_cast<std::size_t>(std::max<std::ptrdiff_t>(charged, 0));
    books.set_heap(heap);
  }
  return heap;
}

/// Empty if there is no room. Unless it succeeds, the driver's limit is as it was.
inline std::optional<device_heap> try_reserve_heap(device_ledger& ledger, std::size_t bytes) {
  const measurement watch{ledger.books()};  // also makes concurrent reservations take turns
  if (const auto heap = ledger.books().heap()) {
    return already_taken(*heap, bytes);
  }
  const std::size_t previous = heap_limit();
  const CUresult result = set_heap_limit(bytes);
  if (result == CUDA_ERROR_OUT_OF_MEMORY) {
    return std::nullopt;
  }
  if (result != CUDA_ERROR_INVALID_VALUE) {
    check(result, "setting the heap's size");
  } else if (set_heap_limit(previous) != CUDA_SUCCESS) {
    // No size at all can be set once a kernel has taken the heap.
    return already_taken({previous, std::nullopt}, bytes);
  }
  std::optional<device_heap> heap;
  try {
    const std::size_t granted = heap_limit();
    if (granted < bytes) {
      throw error{error_cause::heap_clamped, "the driver grants an in-kernel heap of only " +
                                                 format_bytes(granted) + " where " +
                                                 format_bytes(bytes) +
                                                 " was asked, so none was reserved. Ask for less"};
    }
    if (granted <= ledger.room_to_grow().bytes) {
      heap = commit_heap(ledger.books(), watch, granted);
    }
  } catch (...) {
    set_heap_limit(previous);
    throw;
  }
  if (!heap) {
    set_heap_limit(previous);
  }
  return heap;
}

/// Has the pools return `bytes` of idle pages, unless they have too few for it to help.
inline bool shed_idle_pages(const device_ledger& ledger, std::size_t bytes) {
  const auto pools = ledger.accounts();
  std::size_t idle = 0;
  for (const auto& pool : pools) {
    idle += pool->stats().idle_bytes;
  }
  std::size_t shed = 0;
  for (const auto& pool : pools) {
    if (idle >= bytes && shed < bytes) {
      shed += pool->shed(bytes - shed);
    }
  }
  return shed != 0;
}

inline device_heap reserve_heap(device_ledger& ledger, std::size_t bytes) {
  auto heap = try_reserve_heap(ledger, bytes);
  if (!heap) {
    const std::size_t needed = as_charged(bytes) + ledger.headroom();
    if (shed_idle_pages(ledger, subtract_or_zero(needed, device_ledger::free_bytes()))) {
      heap = try_reserve_heap(ledger, bytes);
    }
  }
  if (!heap) {
    throw_no_room_for_heap(ledger, bytes, ledger.room_to_grow().bound);
  }
  return *heap;
}

}  // namespace detail
VRAMKIT_NAMESPACE_END
