#pragma once

#include <vramkit/detail/ordering/use_set.hpp>

#include <cstddef>
#include <cstdint>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

/// One `cuMemHostAlloc` range, and the work that may touch it. The cache pins and unpins it, and
/// its lock guards the counts.
struct pinned_block {
  pinned_block(const context_ref& owner, std::size_t capacity) : context{owner}, bytes{capacity} {}

  /// A captured copy runs at every launch of its graph.
  void note_transfer(located_stream stream, use_kind kind) noexcept {
    bool captured = false;
    insist([&] {
      if (feeds_a_graph(stream.handle)) {
        declared.declare_graph(stream.handle);
        captured = true;
      }
    });
    if (!captured) {
      copies.mark(stream, kind);
    }
  }

  /// Once its buffer has let go. Never waits.
  [[nodiscard]] bool is_idle() { return copies.is_done() && declared.is_done(); }
  /// Likewise: whether a wait for its copies would make it idle.
  [[nodiscard]] bool waits_for_copies_alone() { return !copies.is_lost() && declared.is_done(); }

  context_ref context;
  std::size_t bytes;
  void* data = nullptr;
  /// 0 while it is in the cache.
  std::size_t requested_bytes = 0;
  std::uint64_t freed_at = 0;
  /// Then no graph may copy it.
  bool is_mirrored = false;
  /// Apart from the rest, since only the library's own copies are sure to end if waited for.
  use_set copies{context};
  use_set declared{context};
};

}  // namespace detail
VRAMKIT_NAMESPACE_END
