#pragma once

#include <vramkit/detail/insist.hpp>
#include <vramkit/detail/pool/after_reset.hpp>
#include <vramkit/detail/pool/misuse.hpp>
#include <vramkit/detail/pool/pool_core.hpp>

#include <cstdio>
#include <exception>
#include <memory>
#include <utility>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

/// Makes the block's free wait for the stream too.
inline void declare_use(pool_core& core, stream_ref stream, CUdeviceptr address) {
  core.context.require_alive();
  const arena_set::located_block found = core.arenas.locate(address, 0);
  if (found.block == nullptr) {
    refuse_unknown_block("declare_use");
  }
  if (found.block->hold == nullptr) {
    found.block->hold = std::make_unique<block_hold>(core.context).release();
  }
  found.block->hold->uses.declare(stream);
}

/// After a reset the pool has forgotten its blocks, and freeing them is no mistake.
[[gnu::noinline]] inline void reject_free(pool_core& core, CUdeviceptr address, std::size_t bytes,
                                          const extent* block) noexcept {
  if (core.context.is_alive()) {
    ++core.rejected_frees;
    report_bad_free(address, bytes, block);
  }
}

[[gnu::noinline]] inline void free_slowly(const pool_core& core, arena& home, extent* block,
                                          stream_identity stream) noexcept {
  lane* own = nullptr;
  try {
    core.streams.read_id(stream);
    own = &home.space().lane_of(stream);
  } catch (const foreign_stream& misuse) {
    static_cast<void>(std::fprintf(
        stderr, "%s, so the block that was freed on it is never reused\n", misuse.what()));
    home.keep_for_good(block);
    return;
  } catch (const std::exception&) {
    own = &home.space().lanes().unknown();
  }
  home.free(block, *own, stream);
}

/// In the checking mode the sanitizer must see the free before the program's next launch.
inline void return_to_driver(pool_core& core) noexcept {
  insist([&] {
    const pool_scope scope{core};
    core.held.release_done();
    core.idle.shed(SIZE_MAX, 0);
  });
}

[[gnu::noinline]] inline void free_behind_uses(pool_core& core, arena_set::located_block& found,
                                               stream_ref stream,
                                               const stream_identity& identity) noexcept {
  arena& home = *found.home.mutex();
  std::unique_ptr<block_hold> hold{std::exchange(found.block->hold, nullptr)};
  if (!identity.capturing && !core.pages.checking && hold->uses.are_all_on(stream)) {
    free_slowly(core, home, found.block, identity);
    return;
  }
  if (!hold && !insist([&] { hold = std::make_unique<block_hold>(core.context); })) {
    home.keep_for_good(found.block);
    return;
  }
  hold->home = &home;
  hold->block = found.block;
  hold->bytes = found.block->bytes();
  home.withdraw(found.block);
  found.home.unlock();
  hold->uses.close(stream);
  if (core.pages.checking) {
    insist([&] { hold->uses.wait_for_streams(); });
  }
  core.held.add(std::move(hold));
  give_up_pages_if_reset(core);
  if (core.pages.checking && core.context.is_alive()) {
    return_to_driver(core);
  }
}

inline void free_block(pool_core& core, stream_ref stream, CUdeviceptr address,
                       std::size_t bytes) noexcept {
  if (address == 0 || core.context.in_forked_child()) {
    return;
  }
  core.arenas.prefetch(address);
  stream_identity identity;
  try {
    identity = core.streams.glance(stream);
  } catch (const std::exception&) {
    identity.capturing = true;  // for all that we know
  }
  arena_set::located_block found = core.arenas.locate(address, bytes);
  if (found.block == nullptr || found.block->requested_bytes != bytes) {
    reject_free(core, address, bytes, found.block);
    return;
  }
  if (core.watchers.watch_free(*found.block)) {
    core.watchers.free(stream.get(), *found.block);
  }
  arena& home = *found.home.mutex();
  if (identity.capturing || found.block->hold != nullptr) {
    free_behind_uses(core, found, stream, identity);
  } else if (!home.try_free(found.block, identity)) {
    free_slowly(core, home, found.block, identity);
  }
}

}  // namespace detail
VRAMKIT_NAMESPACE_END
