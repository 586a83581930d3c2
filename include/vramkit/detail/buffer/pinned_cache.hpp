#pragma once

#include <vramkit/detail/buffer/transfer.hpp>
#include <vramkit/detail/buffer/untyped_range.hpp>
#include <vramkit/detail/ordering/use_set.hpp>
#include <vramkit/detail/process_wide.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <new>
#include <stdexcept>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

/// One `cuMemHostAlloc` range, and the work that may touch it. The cache pins and unpins it, and
/// its lock guards the counts.
struct pinned_block {
  pinned_block(const context_ref& owner, std::size_t capacity) : context{owner}, bytes{capacity} {}

  [[nodiscard]] bool is_of(CUcontext user) const { return context == user && context.is_alive(); }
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

/// Four sizes to each doubling, so that nearby sizes share blocks and waste less than a quarter.
constexpr std::size_t pinned_block_bytes(std::size_t requested) {
  return round_up(requested, std::max(4_KiB, floor_power_of_two(requested) / 4));
}

/// No `out_of_memory`, since freeing device memory would not help.
class lack_of_pinned_memory : public std::bad_alloc {
 public:
  lack_of_pinned_memory(std::size_t bytes, const pinned_line& now)
      : message_{"vramkit: out of host memory: the driver cannot pin " + format_bytes(bytes) +
                 " more. Pinned buffers hold " + format_bytes(now.held_bytes) + ", with " +
                 format_bytes(now.in_use_bytes) + " in use. Free some, or copy in smaller pieces"} {
  }

  [[nodiscard]] const char* what() const noexcept override { return message_.what(); }

 private:
  std::runtime_error message_;  // a string whose copying cannot throw
};

/// Owns the process's pinned blocks. Unpinning waits for the device, so a free never does it: only
/// a request that has to pin anyway, and `trim`. The lock is held across no wait.
class pinned_cache final : public transfer_watcher {
 public:
  static constexpr const char* process_key = "pinned_cache";
  using block_handle = std::shared_ptr<pinned_block>;

  pinned_cache() {
    pin_this_module();
    auto& known = process_wide<pinned_figures>();
    process_wide<pinned_watcher>().cache = this;
    known.read = [] { return process_wide<pinned_cache>().stats(); };
  }

  block_handle take(std::size_t bytes, const context_ref& context) {
    const slow_scope scope{context};
    const std::size_t capacity = pinned_block_bytes(bytes);
    if (block_handle cached = reuse(bytes, capacity, context)) {
      return cached;
    }
    if (block_handle late = reuse_after_wait(bytes, context, true)) {
      return late;
    }
    trim(true);
    pin_this_module();
    auto made = std::make_shared<pinned_block>(context, capacity);
    // Its entry is made first, so that nothing can fail once it is pinned.
    decltype(by_address_) spare{{0, made}};
    auto entry = spare.extract(spare.begin());
    const CUresult result = pin(*made);
    if (result == CUDA_ERROR_OUT_OF_MEMORY) {
      if (block_handle late = reuse_after_wait(bytes, context, false)) {
        return late;
      }
      throw lack_of_pinned_memory{capacity, stats()};
    }
    check(result, "pinning host memory");
    entry.key() = address_of(made->data);
    const std::lock_guard lock{mutex_};
    by_address_.erase(entry.key());
    by_address_.insert(std::move(entry));
    counts_.held_bytes += capacity;
    counts_.peak_held_bytes = std::max(counts_.peak_held_bytes, counts_.held_bytes);
    return hand_out(made, bytes);
  }

  /// The block's context is alive.
  void give_back(const block_handle& block) noexcept {
    block->declared.close();
    const std::lock_guard lock{mutex_};
    counts_.in_use_bytes -= std::exchange(block->requested_bytes, 0);
    block->freed_at = ++frees_;
    if (insist([&] { by_size_.emplace(block->bytes, block); })) {
      cached_bytes_ += block->bytes;
    }
  }

  void admit_transfer(CUdeviceptr address, located_stream stream) const override {
    if (const block_handle block = find(address); block && block->is_mirrored) {
      refuse_capture(stream, "a copy or fill of a mirrored buffer's host memory",
                     "The buffer could not tell when the graph runs, and would serve stale data: "
                     "use a view on the device, or a pinned_buffer");
    }
  }

  /// A captured copy runs at every launch of its graph.
  void note_transfer(CUdeviceptr address, located_stream stream, use_kind kind) noexcept override {
    if (const block_handle block = find(address)) {
      bool captured = false;
      insist([&] {
        if (feeds_a_graph(stream.handle)) {
          block->declared.declare_graph(stream.handle);
          captured = true;
        }
      });
      if (!captured) {
        block->copies.mark(stream, kind);
      }
    }
  }

  pinned_line stats() {
    const std::lock_guard lock{mutex_};
    forget_dead_blocks();
    return counts_;
  }

  /// Unpins all idle blocks, or only the longest unused ones above the bound. Says how many bytes.
  std::size_t trim(bool only_excess = false) {
    std::size_t bytes = 0;
    while (const block_handle leaving = withdraw_oldest(only_excess)) {
      const auto unpin = [&] {
        const context_scope scope{leaving->context};
        const relaxed_capture_scope relaxed;
        check(cuda().host_free(leaving->data), "unpinning host memory");
      };
      if (!insist(unpin)) {
        unpin();  // for the error
      }
      bytes += leaving->bytes;
    }
    return bytes;
  }

 private:
  using size_map = std::multimap<std::size_t, block_handle>;

  /// Idle blocks may always add up to this.
  static constexpr std::size_t small_cache_bytes = 64_MiB;

  block_handle find(CUdeviceptr address) const {
    const std::lock_guard lock{mutex_};
    auto known = by_address_.upper_bound(address);
    if (known == by_address_.begin()) {
      return nullptr;
    }
    --known;
    const block_handle& block = known->second;
    return address - known->first < block->bytes && block->requested_bytes != 0 ? block : nullptr;
  }

  [[nodiscard]] std::size_t bound() const noexcept {
    return std::max(small_cache_bytes, 2 * peak_in_use_bytes_);
  }

  /// The smallest idle block of at most twice the size, and of those the one freed first. Once the
  /// cache is full any size will do, or a loop over many sizes would unpin what it needs next.
  block_handle reuse(std::size_t bytes, std::size_t capacity, CUcontext context) {
    const std::lock_guard lock{mutex_};
    const std::size_t most = cached_bytes_ + capacity > bound() ? SIZE_MAX : 2 * capacity;
    for (auto next = by_size_.lower_bound(capacity); next != by_size_.end() && next->first <= most;
         ++next) {
      if (next->second->is_of(context) && next->second->is_idle()) {
        return hand_out(uncache(next), bytes);
      }
    }
    return nullptr;
  }

  /// Keeps a host that runs ahead of the GPU from pinning without end.
  block_handle reuse_after_wait(std::size_t bytes, CUcontext context, bool only_past_bound) {
    block_handle block = hand_out_oldest_busy(bytes, context, only_past_bound);
    if (block) {
      try {
        block->copies.wait_for_marks();
      } catch (...) {
        give_back(block);
        throw;
      }
    }
    return block;
  }

  block_handle hand_out_oldest_busy(std::size_t bytes, CUcontext context, bool only_past_bound) {
    const std::lock_guard lock{mutex_};
    const std::size_t least_busy_bytes = only_past_bound ? bound() : 0;
    if (cached_bytes_ < least_busy_bytes) {
      return nullptr;
    }
    std::size_t busy_bytes = 0;
    const auto oldest = oldest_where([&](pinned_block& block) {
      const bool will_do = block.is_of(context) && block.waits_for_copies_alone();
      busy_bytes += will_do && !block.copies.is_done() ? block.bytes : 0;
      return will_do && block.bytes >= bytes;
    });
    return oldest == by_size_.end() || busy_bytes < least_busy_bytes
               ? nullptr
               : hand_out(uncache(oldest), bytes);
  }

  /// Shows `accepts` every cached block, and finds the one of its choices that was freed first.
  template <class Predicate>
  size_map::iterator oldest_where(const Predicate& accepts) {
    auto oldest = by_size_.end();
    for (auto next = by_size_.begin(); next != by_size_.end(); ++next) {
      if (accepts(*next->second) &&
          (oldest == by_size_.end() || next->second->freed_at < oldest->second->freed_at)) {
        oldest = next;
      }
    }
    return oldest;
  }

  block_handle uncache(size_map::iterator entry) noexcept {
    cached_bytes_ -= entry->first;
    return std::move(by_size_.extract(entry).mapped());
  }

  block_handle hand_out(block_handle block, std::size_t bytes) noexcept {
    block->requested_bytes = bytes;
    block->is_mirrored = false;
    counts_.in_use_bytes += bytes;
    peak_in_use_bytes_ = std::max(peak_in_use_bytes_, counts_.in_use_bytes);
    return block;
  }

  CUresult pin(pinned_block& block) {
    const auto attempt = [&] {
      return cuda().host_allocate(&block.data, block.bytes, CU_MEMHOSTALLOC_PORTABLE);
    };
    const CUresult result = attempt();
    return result == CUDA_ERROR_OUT_OF_MEMORY && trim() > 0 ? attempt() : result;
  }

  block_handle withdraw_oldest(bool only_excess) {
    const std::lock_guard lock{mutex_};
    forget_dead_blocks();
    const std::size_t kept = only_excess ? bound() : 0;
    if (cached_bytes_ <= kept) {
      return nullptr;
    }
    std::size_t idle_bytes = 0;
    const auto oldest = oldest_where([&](pinned_block& block) {
      const bool idle = block.is_idle();
      idle_bytes += idle ? block.bytes : 0;
      return idle;
    });
    if (idle_bytes <= kept) {
      return nullptr;
    }
    block_handle leaving = uncache(oldest);
    by_address_.erase(address_of(leaving->data));
    counts_.held_bytes -= leaving->bytes;
    return leaving;
  }

  /// A reset has unpinned them, and their addresses may come back as new blocks.
  void forget_dead_blocks() noexcept {
    for (auto next = by_size_.begin(); next != by_size_.end();) {
      if (const auto entry = next++; !entry->second->context.is_alive()) {
        uncache(entry);
      }
    }
    for (auto next = by_address_.begin(); next != by_address_.end();) {
      const auto& block = *next->second;
      if (block.context.is_alive()) {
        ++next;
      } else {
        counts_.held_bytes -= block.bytes;
        counts_.in_use_bytes -= block.requested_bytes;
        next = by_address_.erase(next);
      }
    }
  }

  mutable std::mutex mutex_;
  std::map<std::uintptr_t, block_handle> by_address_;  // all
  size_map by_size_;                                   // those that no buffer has
  std::size_t cached_bytes_ = 0;                       // theirs
  pinned_line counts_;
  std::size_t peak_in_use_bytes_ = 0;
  std::uint64_t frees_ = 0;
};

}  // namespace detail
VRAMKIT_NAMESPACE_END
