#pragma once

#include <vramkit/detail/pool/arena.hpp>

#include <array>
#include <atomic>
#include <list>
#include <mutex>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

/// A smaller block is not worth a place between large ones.
inline constexpr std::size_t middling_block_bytes = 128_KiB;

/// Owns a pool's arenas: one for large blocks, and as many for small ones as threads have collided.
/// Its own lock guards the making of one. No thread holds two arenas' locks at once.
class arena_set {
 public:
  static constexpr std::size_t small_count = 16;

  arena_set(const context_ref& context, const arena_options& options)
      : context_{context}, small_options_{options}, large_{context, options} {
    small_options_.for_large_blocks = false;
    arenas_.back() = &large_;
  }

  [[nodiscard]] arena& large() noexcept { return large_; }

  /// Locks the arena where this thread puts a block of that size.
  [[gnu::always_inline]] arena_lock lock_for(std::size_t bytes) {
    if (is_large(bytes)) {
      return arena_lock{large_};
    }
    if (arena* only = arenas_[0].load(std::memory_order_acquire);
        !needs_hints() && only != nullptr && only->try_lock()) {
      return arena_lock{*only, std::adopt_lock};
    }
    return arena_lock{lock_by_hints(), std::adopt_lock};
  }

  /// The same for a capture, unlocked. Middling blocks fill a graph's slivers. So do the smallest
  /// in a group, which shares their memory too, and in a tiny pool.
  [[gnu::cold]] arena& home_for(const request& wanted) {
    if (const arena_lock locked{large_};
        wanted.bytes >= middling_block_bytes || wanted.borrowed() != nullptr ||
        (large_.pages().options().can_stitch() && large_.pages().bytes() < tiny_arena_bytes)) {
      return large_;
    }
    return *lock_for(0).mutex();
  }

  struct located_block {
    arena_lock home;
    extent* block = nullptr;  // null if no live block starts there
  };

  /// Which arena this thread should search first for a block of about that size.
  [[nodiscard]] std::size_t likely_home(std::size_t bytes) const noexcept {
    if (is_large(bytes)) {
      return small_count;
    }
    return needs_hints() ? hints_of_thread().frees_in : 0;
  }

  /// Speeds up a `locate` that follows soon, among many blocks.
  void prefetch(CUdeviceptr address, std::size_t likely) const noexcept {
    if (const arena* known = arenas_[likely].load(std::memory_order_acquire)) {
      known->prefetch(address);
    }
  }

  located_block locate(CUdeviceptr address) noexcept { return locate(address, likely_home(0)); }

  [[gnu::always_inline]] located_block locate(CUdeviceptr address, std::size_t likely) noexcept {
    if (located_block found = look_in(likely, address); found.block != nullptr) {
      return found;
    }
    return look_everywhere(address);
  }

  /// Visits each arena, unlocked, the large one last.
  template <class Visitor>
  [[gnu::cold]] void for_each(const Visitor& visit) const {
    for (const auto& slot : arenas_) {
      if (arena* known = slot.load(std::memory_order_acquire)) {
        visit(*known);
      }
    }
  }

  template <class Visitor>
  [[gnu::cold]] void for_each_locked(const Visitor& visit) const {
    for_each([&](arena& next) {
      const arena_lock locked{next};
      visit(next);
    });
  }

 private:
  struct thread_hints {
    std::size_t allocates_in = 0;
    std::size_t frees_in = 0;
  };

  /// Smaller blocks live apart, on the smallest pages, so that they pin little. But while the large
  /// arena has such pages too, and few, those of middling size fill the slivers between its blocks.
  [[nodiscard]] bool is_large(std::size_t bytes) const noexcept {
    return bytes >= middling_block_bytes &&
           (bytes >= 1_MiB || (large_.pages().is_tiny() && !needs_hints()));
  }

  static thread_hints& hints_of_thread() noexcept {
    thread_local thread_hints hints;
    return hints;
  }

  /// Not until threads collide. In a shared library, a `thread_local` can cost a fifth of a call.
  [[nodiscard]] bool needs_hints() const noexcept {
    return needs_hints_.load(std::memory_order_relaxed);
  }

  [[gnu::noinline]] arena& lock_by_hints() {
    thread_hints& hints = hints_of_thread();
    arena* small = arenas_[hints.allocates_in].load(std::memory_order_acquire);
    if (small == nullptr || !small->try_lock()) {
      small = &lock_another(hints);
    }
    small->last_user().store(&hints, std::memory_order_relaxed);
    return *small;
  }

  /// Moves on only from another allocating thread. One that frees our blocks would follow us.
  [[gnu::noinline, gnu::cold]] arena& lock_another(thread_hints& hints) {
    arena* small = arenas_[hints.allocates_in].load(std::memory_order_acquire);
    if (small != nullptr || hints.allocates_in != 0) {
      needs_hints_.store(true, std::memory_order_relaxed);
    }
    if (small != nullptr && small->last_user().load(std::memory_order_relaxed) != &hints) {
      hints.allocates_in = (hints.allocates_in + 1) % small_count;
    }
    {
      const std::lock_guard lock{making_};
      std::atomic<arena*>& slot = arenas_[hints.allocates_in];
      if (slot == nullptr) {
        slot = &small_.emplace_back(context_, small_options_);
      }
      small = slot;
    }
    small->lock();
    return *small;
  }

  located_block look_in(std::size_t index, CUdeviceptr address) noexcept {
    arena* candidate = arenas_[index].load(std::memory_order_acquire);
    if (candidate == nullptr) {
      return {};
    }
    return {arena_lock{*candidate}, candidate->find(address)};
  }

  [[gnu::noinline]] located_block look_everywhere(CUdeviceptr address) noexcept {
    if (!needs_hints()) {  // the usual answer, found with no `thread_local`
      if (located_block found = look_in(small_count, address); found.block != nullptr) {
        return found;
      }
    }
    thread_hints& hints = hints_of_thread();
    for (std::size_t step = 0; step < arenas_.size(); ++step) {
      const std::size_t index = (hints.allocates_in + step) % arenas_.size();
      if (located_block found = look_in(index, address); found.block != nullptr) {
        hints.frees_in = index;
        return found;
      }
    }
    return {};
  }

  std::array<std::atomic<arena*>, small_count + 1> arenas_{};
  std::atomic<bool> needs_hints_{false};
  context_ref context_;
  arena_options small_options_;
  std::mutex making_;
  arena large_;
  std::list<arena> small_;
};

}  // namespace detail
VRAMKIT_NAMESPACE_END
