#pragma once

#include <vramkit/detail/pool/pool_core.hpp>

#include <exception>
#include <memory>
#include <vector>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

/// A reset ends every block, as it does those of `cudaMalloc`, but leaves mapped pages behind. The
/// addresses stay reserved, so a stale pointer faults. Call with no arena locked.
[[gnu::noinline]] inline void give_up_pages_if_reset(pool_core& core) noexcept {
  if (core.budget.held_bytes() == 0 || core.context.in_forked_child() || core.context.is_alive()) {
    return;
  }
  try {
    core.budget.note_context_ended();
    core.arenas.for_each([&](arena& next) {
      const arena_lock locked{next};
      std::vector<extent*> blocks;
      // The checking mode keeps them, to list as leaks those that are never freed.
      if (!core.pages.checking) {
        next.for_each_block(
            [&](const extent& block) { blocks.push_back(next.find(block.address)); });
      }
      for (extent* block : blocks) {
        const std::unique_ptr<block_hold> hold{block->hold};
        core.watchers.free(CU_STREAM_LEGACY, *block);
        next.free(block, next.space().lanes().unknown(), {});
      }
    });
    core.idle.shed_after_reset();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the next look tries again
  }
}

}  // namespace detail
VRAMKIT_NAMESPACE_END
