#pragma once

#include <vramkit/detail/ordering/use_set.hpp>
#include <vramkit/detail/pool/arena.hpp>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <list>
#include <mutex>
#include <utility>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

/// A freed block that must wait for more than its freeing stream.
struct deferred_block {
  explicit deferred_block(const context_ref& context) noexcept : uses{context} {}

  use_set uses;
  arena* home = nullptr;
  extent* block = nullptr;  // withdrawn
  std::size_t bytes = 0;
  std::uint64_t serial = 0;
};

/// What a live block's free will have to wait for. The block owns it, under its arena's lock.
struct block_uses {
  explicit block_uses(const context_ref& context) { entry.emplace_back(context); }

  [[nodiscard]] use_set& set() noexcept { return entry.front().uses; }

  std::list<deferred_block> entry;  // of one, so that the free need not allocate
};

/// Owns the freed blocks that other streams or graphs may still touch, under its own lock. They are
/// looked at only when the pool is short of a hole or trims. Call with no arena locked.
class deferred_frees {
 public:
  /// The uses are closed.
  void add(block_uses& closed, arena& home, extent* block, std::size_t bytes) noexcept {
    const std::lock_guard lock{mutex_};
    deferred_block& added = closed.entry.front();
    added.home = &home;
    added.block = block;
    added.bytes = bytes;
    added.serial = ++last_serial_;
    queue& chosen = added.uses.outlasts_any_wait() ? in_graphs_ : running_;
    chosen.bytes += bytes;
    chosen.blocks.splice(chosen.blocks.end(), closed.entry);
  }

  [[nodiscard]] std::size_t graph_bytes() const noexcept {
    if (in_graphs_.bytes > 0) {
      const std::lock_guard lock{mutex_};
      notice_ended_graphs();
    }
    return in_graphs_.bytes;
  }

  /// Gives the arenas the blocks whose uses are over.
  void release_done() {
    if (in_graphs_.bytes + running_.bytes > 0) {
      const std::lock_guard lock{mutex_};
      notice_ended_graphs();
      for (auto next = running_.blocks.begin(); next != running_.blocks.end();) {
        next = next->uses.is_done() ? put_back(running_, next, domain::idle()) : std::next(next);
      }
    }
  }

  /// Gives `waiter` the oldest of an arena's blocks, behind waits on the GPU, until they add up to
  /// `wanted` bytes. The newest `spared` bytes stay, since a wait for them would be a long one.
  bool release_behind_waits(const arena& home, const domain& waiter, std::size_t wanted,
                            std::size_t spared) {
    if (running_.bytes <= spared || waiter.is_idle() || !accepts_events(waiter.handle)) {
      return false;
    }
    const std::lock_guard lock{mutex_};
    std::size_t released = 0;
    for (auto next = running_.blocks.begin(); next != running_.blocks.end() && released < wanted;) {
      if (next->home == &home && running_.bytes >= spared + next->bytes &&
          next->uses.is_all_marks()) {
        next->uses.order_before(waiter.handle);
        released += next->bytes;
        next = put_back(running_, next, waiter);
      } else {
        ++next;
      }
    }
    return released > 0;
  }

  /// Ahead of a context-wide wait: what to give `note_context_wait`, or 0 if it would free nothing.
  [[nodiscard]] std::uint64_t last_worth_a_wait() const noexcept {
    const std::lock_guard lock{mutex_};
    bool any = running_.bytes > 0;
    for (const deferred_block& next : in_graphs_.blocks) {
      any = any || next.uses.has_unmarked_work() || next.uses.open_streams() > 0;
    }
    return any ? last_serial_ : 0;
  }

  void note_context_wait(std::uint64_t last) noexcept {
    const std::lock_guard lock{mutex_};
    for (queue* waiting : {&running_, &in_graphs_}) {
      for (deferred_block& next : waiting->blocks) {
        if (next.serial <= last) {
          next.uses.note_context_wait();
        }
      }
    }
  }

  /// For when the context has ended.
  [[gnu::cold]] void release_all() {
    const std::lock_guard lock{mutex_};
    for (queue* waiting : {&running_, &in_graphs_}) {
      while (!waiting->blocks.empty()) {
        put_back(*waiting, waiting->blocks.begin(), {});
      }
    }
  }

 private:
  /// Oldest first.
  struct queue {
    std::list<deferred_block> blocks;
    std::atomic<std::size_t> bytes{0};  // read with no lock
  };
  using position = std::list<deferred_block>::iterator;

  static position put_back(queue& from, position entry, const domain& work) {
    if (const arena_lock locked{*entry->home}) {
      entry->home->put_back(entry->block, work);
    }
    from.bytes -= entry->bytes;
    return from.blocks.erase(entry);
  }

  /// A graph may keep thousands of blocks for hours, so they are visited only when some graph ends.
  void notice_ended_graphs() const noexcept {
    const std::uint64_t ended = graphs_->ended;
    if (std::exchange(ended_graphs_, ended) == ended) {
      return;
    }
    for (auto next = in_graphs_.blocks.begin(); next != in_graphs_.blocks.end();) {
      if (const auto entry = next++; !entry->uses.outlasts_any_wait()) {
        running_.bytes += entry->bytes;
        in_graphs_.bytes -= entry->bytes;
        running_.blocks.splice(running_.blocks.end(), in_graphs_.blocks, entry);
      }
    }
  }

  const graph_lifetime::registry* graphs_ = &process_wide<graph_lifetime::registry>();
  mutable std::mutex mutex_;
  mutable queue running_;
  mutable queue in_graphs_;
  mutable std::uint64_t ended_graphs_ = 0;
  std::uint64_t last_serial_ = 0;
};

}  // namespace detail
VRAMKIT_NAMESPACE_END
