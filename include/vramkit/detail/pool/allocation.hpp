#pragma once

#include <vramkit/detail/pool/after_reset.hpp>
#include <vramkit/detail/pool/escalation.hpp>
#include <vramkit/detail/pool/misuse.hpp>

#include <memory>
#include <utility>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

/// Runs the user's callback, unless it is a callback that is allocating.
inline bool ask_for_room(const pool_core& core, const memory_shortage& shortage) {
  thread_local bool asking = false;
  if (!core.on_out_of_memory || std::exchange(asking, true)) {
    return false;
  }
  try {
    const bool retry = core.on_out_of_memory(shortage);
    asking = false;
    return retry;
  } catch (...) {
    asking = false;
    throw;
  }
}

[[gnu::noinline]] inline CUdeviceptr allocate_slowly(pool_core& core, arena& home,
                                                     const request& wanted) {
  for (;;) {
    try {
      const pool_scope scope{core};
      return escalation{core, wanted}.allocate(home);
    } catch (const out_of_memory& refused) {
      if (!ask_for_room(core, refused.shortage())) {
        throw;
      }
    }
  }
}

[[gnu::always_inline]] inline CUdeviceptr place(pool_core& core, const request& wanted) {
  arena_lock home = core.arenas.lock_for(wanted.bytes);
  const CUdeviceptr address = home.mutex()->allocate(wanted);
  home.unlock();
  return address != 0 ? address : allocate_slowly(core, *home.mutex(), wanted);
}

/// For a block whose free is no ordinary one: a graph's, or any in the checking mode.
[[gnu::noinline]] inline CUdeviceptr place_with_hold(pool_core& core, request wanted) {
  core.context.require_alive();
  auto hold = std::make_unique<block_hold>(core.context);
  if (wanted.stream.capturing) {
    hold->uses.begin_in_capture(wanted.stream.handle);
    wanted.stream = stream_identity::no_work();  // the graph may be launched on any stream
  }
  const CUdeviceptr address = core.pages.checking
                                  ? allocate_slowly(core, core.arenas.large(), wanted)
                                  : place(core, wanted);
  core.arenas.locate(address, wanted.bytes).block->hold = hold.release();
  return address;
}

[[gnu::noinline]] inline CUdeviceptr allocate_nothing(pool_core& core, std::size_t bytes,
                                                      std::size_t alignment) {
  check_request(bytes, alignment);
  if (bytes > 0) {
    const pool_scope scope{core};
    const room left = core.budget.room_to_grow();
    refuse(core, bytes, bytes > left.bytes ? left.bound : memory_bound::address_space);
  }
  return 0;
}

inline CUdeviceptr allocate_tagged(pool_core& core, stream_ref stream, std::size_t bytes,
                                   std::size_t alignment, std::uint32_t tag) {
  if (bytes - 1 >= max_extent_bytes || !is_valid_alignment(alignment)) {
    return allocate_nothing(core, bytes, alignment);
  }
  const request wanted{core.streams.identify(stream), round_up(bytes, granule_bytes), alignment,
                       bytes, tag};
  return wanted.stream.capturing || core.pages.checking ? place_with_hold(core, wanted)
                                                        : place(core, wanted);
}

inline CUdeviceptr allocate_block(pool_core& core, stream_ref stream, std::size_t bytes,
                                  std::size_t alignment) {
  core.context.require_same_process();
  try {
    if (!core.watchers.watch_allocation() || bytes == 0) {
      return allocate_tagged(core, stream, bytes, alignment, 0);
    }
    return core.watchers.allocation(stream.get(), bytes,
                                    [&core, stream, bytes, alignment](std::uint32_t tag) {
                                      return allocate_tagged(core, stream, bytes, alignment, tag);
                                    });
  } catch (const error&) {
    give_up_pages_if_reset(core);
    throw;
  }
}

}  // namespace detail
VRAMKIT_NAMESPACE_END
