#pragma once

// Stream 0 from a library that may have been built with either meaning of it. The legacy stream is
// ordered with both meanings, and with every blocking stream.

#include <vramkit/detail/driver/event.hpp>
#include <vramkit/detail/insist.hpp>
#include <vramkit/detail/ordering/domain.hpp>
#include <vramkit/pool.hpp>

#include <cstddef>
#include <utility>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

[[nodiscard]] inline void* allocate_on_stream_zero(const pool& source, std::size_t bytes,
                                                   std::size_t alignment) {
  const slow_scope scope{context_of(source)};
  // While a blocking or per-thread stream captures, the caller cannot use the legacy one either.
  if (!accepts_events(CU_STREAM_LEGACY) || !accepts_events(CU_STREAM_PER_THREAD)) {
    return source.allocate(CU_STREAM_PER_THREAD, bytes, alignment);
  }
  // The legacy stream orders two others only through an operation on it, and reuse queues none.
  const unique_event barrier = create_event();
  void* block = source.allocate(CU_STREAM_LEGACY, bytes, alignment);
  try {
    if (!accepts_events(CU_STREAM_LEGACY)) {  // a capture began while the pool grew
      source.deallocate(CU_STREAM_LEGACY, std::exchange(block, nullptr), bytes);
      return source.allocate(CU_STREAM_PER_THREAD, bytes, alignment);
    }
    check(cuda().event_record(barrier.get(), CU_STREAM_LEGACY), "recording an event");
  } catch (...) {
    source.deallocate(CU_STREAM_LEGACY, block, bytes);
    throw;
  }
  return block;
}

inline void deallocate_on_stream_zero(const pool& source, void* block, std::size_t bytes) noexcept {
  bool may_be_capturing = true;
  if (context_of(source).is_alive()) {
    insist([&] {
      const context_scope scope{context_of(source)};
      may_be_capturing = !accepts_events(CU_STREAM_PER_THREAD);
    });
  }
  deallocate_later(source, may_be_capturing ? CU_STREAM_PER_THREAD : CU_STREAM_LEGACY, block,
                   bytes);
}

}  // namespace detail
VRAMKIT_NAMESPACE_END
