#pragma once

#include <vramkit/detail/buffer/transfer.hpp>
#include <vramkit/detail/buffer/use_marks.hpp>
#include <vramkit/detail/ordering/pending_uses.hpp>

#include <cstddef>
#include <cstdint>
#include <exception>
#include <mutex>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

/// One `cuMemHostAlloc` range, and the work that may touch it. The cache pins and unpins it.
template <class Lazy>
class pinned_block {
 public:
  pinned_block(const context_ref& owner, std::size_t capacity)
      : context{owner}, bytes{capacity}, declared_{owner} {}

  /// A captured copy runs at every launch of its graph.
  void note_transfer(located_stream stream, use_kind kind) noexcept {
    bool captured = false;
    insist([&] {
      if (feeds_a_graph(stream.handle)) {
        const std::lock_guard lock{mutex_};
        declared_.declare_graph(stream.handle);
        captured = true;
      }
    });
    if (!captured) {
      copies.add(stream, kind);
    }
  }

  /// A default stream means that of `streams_context`.
  void declare_use(stream_ref stream, CUcontext streams_context) {
    const std::lock_guard lock{mutex_};
    declared_.declare(stream, streams_context);
  }

  /// Its buffer has let go of it.
  void close() noexcept { declared_.close(); }

  /// After `close`. Never waits.
  [[nodiscard]] bool is_idle() { return copies.is_done() && declared_.is_done(); }

  /// After `close`. Whether a wait for its copies would make it idle.
  [[nodiscard]] bool is_held_by_copies_alone() { return copies.is_intact() && declared_.is_done(); }

  context_ref context;
  std::size_t bytes;
  void* data = nullptr;
  /// 0 while it is in the cache.
  std::size_t requested_bytes = 0;
  std::uint64_t freed_at = 0;
  /// Then no graph may copy it.
  bool is_mirrored = false;
  use_marks<Lazy> copies;

 private:
  std::mutex mutex_;
  pending_uses declared_;
};

}  // namespace detail
VRAMKIT_NAMESPACE_END
