#pragma once

#include <vramkit/detail/placement/block_table.hpp>
#include <vramkit/detail/pool/arena_pages.hpp>
#include <vramkit/detail/pool/spin_lock.hpp>
#include <vramkit/detail/pool/zones.hpp>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <utility>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

/// Owns pages and the blocks on them, and has the fast paths. It is its own lock, which the caller
/// holds for every other call.
class arena : immovable {
 public:
  static constexpr std::size_t ticks_per_idle_time = 4;

  [[gnu::cold]] arena(const context_ref& context, const arena_options& options)
      : zones_{options.can_stitch(), options.has_kept_pages},
        space_{context, zones_.zones()},
        policy_{space_, options.rules, options.for_large_blocks},
        pages_{space_, options} {}

  [[gnu::cold, gnu::noinline]] ~arena() = default;

  bool try_lock() noexcept { return lock_.try_lock(); }
  void lock() noexcept { lock_.lock(); }
  void unlock() noexcept { lock_.unlock(); }

  /// The thread that allocated here last. Needs no lock.
  std::atomic<const void*>& last_user() noexcept { return last_user_; }
  /// Speeds up a `find` that follows soon. Needs no lock.
  void prefetch(CUdeviceptr address) const noexcept { blocks_.prefetch(address); }

  [[nodiscard]] const arena_usage& usage() const noexcept { return usage_; }
  [[nodiscard]] std::size_t lent_bytes() const noexcept { return lent_bytes_; }
  [[nodiscard]] arena_pages& pages() noexcept { return pages_; }
  [[nodiscard]] const arena_pages& pages() const noexcept { return pages_; }
  [[nodiscard]] reuse_policy& policy() noexcept { return policy_; }
  [[nodiscard]] zone_policy& zones() noexcept { return zones_; }
  /// With every freed block a hole.
  [[nodiscard]] ordered_space& space() noexcept {
    release_last_freed();
    return space_;
  }

  /// The fast path: 0 if no single hole fits.
  [[gnu::always_inline]] CUdeviceptr allocate(const request& wanted) {
    extent* block = last_freed_;
    lane& freeing = policy_.freeing_lane();
    if (block == nullptr || block->bytes() != wanted.bytes || freeing.id != wanted.work.id ||
        (block->address & (wanted.alignment - 1)) != 0) {
      return place(wanted);
    }
    last_freed_ = nullptr;
    ++freeing.frees_before_event;
    return hand_out(block, block->owner, wanted);
  }

  /// Afterwards one `add_block` or `lend` cannot fail.
  void reserve_block() {
    blocks_.reserve_one();
    loans_.reserve_one();
  }

  /// Makes a withheld extent a block.
  CUdeviceptr add_block(extent* taken, bool stitched, const request& wanted) noexcept {
    VRAMKIT_ASSERT(taken->owner == extent::withheld && taken->bytes() == wanted.bytes &&
                       taken->address % wanted.alignment == 0,
                   "a block is what was asked for");
    blocks_.insert(taken);
    hand_out(taken, stitched ? extent::stitched : extent::live, wanted);
    zones_.count(*taken, true);
    return taken->address;
  }

  [[nodiscard]] extent* find(CUdeviceptr address) const noexcept {
    extent* block = blocks_.find(address);
    return block != last_freed_ ? block : nullptr;
  }

  template <class Visitor>
  void for_each_block(const Visitor& visit) {
    release_last_freed();
    blocks_.for_each(visit);
  }

  /// The fast path, for a free that needs no event. The block is left whole until the next call,
  /// which often wants the same size again.
  [[gnu::always_inline]] bool try_free(extent* block, const domain& work) noexcept {
    release_last_freed();
    if (block->owner != extent::live ||
        !policy_.may_join_tail(*block, work, usage_, pages_.bytes())) {
      return false;
    }
    __builtin_prefetch(block->before, 1);
    __builtin_prefetch(block->after, 1);
    --policy_.freeing_lane().frees_before_event;
    count_free(*block);
    last_freed_ = block;
    return true;
  }

  /// The same for an heir, whose frees never have an event, and so of a stitched block too.
  bool try_free_for_heir(extent* block) noexcept {
    release_last_freed();
    if (policy_.freeing_lane().id != domain::of_heir(block->heir).id) {
      return false;
    }
    count_free(*block);
    last_freed_ = block;
    return true;
  }

  void free(extent* block, lane& own, const domain& work) noexcept {
    const bool clear_out = policy_.is_clear_out(usage_.blocks);
    const bool must_record =
        policy_.must_leave_no_tail(usage_.blocks) || block->owner == extent::stitched;
    const std::uint64_t address = block->address;
    withdraw(block);
    release(block, own);
    policy_.finish_free(own, work, address, must_record, usage_, pages_.bytes());
    if (clear_out) {
      policy_.end_burst();
    }
  }

  /// Takes a block from its user, and keeps its space until `put_back`.
  void withdraw(extent* block) noexcept {
    release_last_freed();
    count_free(*block);
    blocks_.remove(block);
    withdrawn_bytes_ += bytes_at_home(*block);
  }

  /// Frees withdrawn blocks, chained through `next`, behind the domain's work or, if its id is
  /// unread, the context's.
  void put_back(extent* blocks, const domain& work) {
    lane& own = work.id == domain::unread ? space().unknown_lane() : space().lane_of(work);
    while (blocks != nullptr) {
      release(std::exchange(blocks, blocks->next), own);
    }
    policy_.record(own, work);
  }

  /// Frees a withdrawn block for what comes after that point in its graph.
  [[gnu::cold]] void put_back(extent* block, const capture_position& end) {
    release(block, space().advance_to(end));
  }

  /// Takes a block from its user, yet never reuses it. It stays counted as in use.
  void keep_for_good(extent* block) noexcept {
    blocks_.remove(block);
    withdrawn_bytes_ += bytes_at_home(*block);
    ++blocks_kept_for_good_;
    zones_.count(*block, false);
    block->owner = extent::withheld;
  }

  bool settle_heirs(const domain* asker) {
    release_last_freed();
    return policy_.settle_heirs(asker);
  }

  /// Lets pages whose work is done leave.
  void give_up(arena_pages::selection chosen) {
    space().settle(nullptr);
    policy_.end_burst();
    pages_.give_up(reach::finished(space_), chosen);
  }

  /// Gives a withheld extent to another arena, to use as a page.
  CUdeviceptr lend(extent* taken) noexcept {
    loans_.insert(taken);
    lent_bytes_ += taken->bytes();
    return taken->address;
  }

  /// Ends a loan. Unless its work is `settled`, the space waits for the next context-wide wait.
  void take_back(CUdeviceptr address, bool settled) noexcept {
    extent* lent = loans_.find(address);
    VRAMKIT_ASSERT(lent != nullptr, "only a loan comes back");
    loans_.remove(lent);
    lent_bytes_ -= lent->bytes();
    if (settled) {
      space_.extents().release(lent, space_.settled(), 0);
    } else {
      space_.release(lent, space_.unknown_lane());
    }
  }

  /// Uses what `lend` gave for the same request as a page.
  [[gnu::cold]] void borrow(CUdeviceptr address, const request& loan) {
    lane& own = space().lane_of(loan.work);
    page_set lent;
    lent.try_emplace(address, address, loan.bytes);
    space_.extents().reserve(1);
    space_.release(pages_.add_range(std::move(lent)), own);
    policy_.record(own, loan.work);
  }

  /// The bytes that went unneeded for a whole idle time. Pages are interchangeable, so this follows
  /// how much was needed, which costs the common path nothing, and not which pages.
  std::size_t tick_idle_time() noexcept {
    recent_peaks_[ticks_++ % ticks_per_idle_time] = std::exchange(peak_, usage_.placed_bytes);
    const std::size_t peak = *std::max_element(recent_peaks_.begin(), recent_peaks_.end());
    // While blocks come and go, the holes between them are needed too.
    return subtract_or_zero(pages_.bytes(), peak + ((peak - usage_.placed_bytes) / 4));
  }

  /// Checks everything here, in time linear in the blocks and holes.
  void validate() {
    space().validate();
    pages_.windows().validate();
    std::size_t bytes = withdrawn_bytes_ + lent_bytes_;
    blocks_.for_each([&](const extent& block) {
      if (block.owner != extent::stitched) {
        detail::validate(block);
        require_invariant(block.owner == extent::live && pages_.is_backed(block, true),
                          "a live block lies on pages");
      }
      bytes += bytes_at_home(block);
    });
    for (const hole_list& holes : space_.extents().owners()) {
      const bool backed = &holes != &space_.gaps();
      holes.for_each([&](const extent* hole) {
        require_invariant(pages_.is_backed(*hole, backed), "holes lie on pages, and gaps do not");
      });
      bytes += backed ? holes.count_bytes() : 0;
    }
    require_invariant(usage_.blocks > 0 || withdrawn_bytes_ > 0 || zones_.is_empty(),
                      "no island outlasts its blocks");
    require_invariant(bytes == pages_.range().bytes(), "every byte of a page is in one extent");
    require_invariant(blocks_.size() + blocks_kept_for_good_ == usage_.blocks,
                      "the live blocks are counted");
  }

 private:
  static std::size_t bytes_at_home(const extent& block) noexcept {
    if (block.owner != extent::stitched) {
      return block.bytes();
    }
    std::size_t bytes = 0;
    for (const extent* home = block.first_home; home != nullptr; home = home->next) {
      VRAMKIT_ASSERT(home->owner == extent::withheld, "a byte is in use at one address");
      bytes += home->bytes();
    }
    return bytes;
  }

  [[gnu::noinline]] CUdeviceptr place(const request& wanted) {
    if (blocks_.is_large()) {
      policy_.freeing_lane().holes->prefetch(granules_in(wanted.bytes));
    }
    lane& own = space().lane_of(wanted.work);
    policy_.count_allocation(own);
    blocks_.reserve_one();
    space_.extents().reserve(2);
    extent* taken = policy_.take_fit(own, wanted.bytes, wanted.alignment, zones_.zones_for(wanted));
    return taken != nullptr ? add_block(taken, false, wanted) : 0;
  }

  void release(extent* withdrawn, lane& own) noexcept {
    withdrawn_bytes_ -= bytes_at_home(*withdrawn);
    make_holes(withdrawn, own);
  }

  void make_holes(extent* block, lane& own) noexcept {
    zones_.count(*block, false);
    if (block->owner == extent::stitched) {
      pages_.windows().unstitch(block, own);
    } else {
      space_.release(block, own);
    }
  }

  void release_last_freed() noexcept {
    VRAMKIT_ASSERT(lock_.is_locked(), "an arena is used under its lock");
    if (last_freed_ != nullptr) {
      make_last_freed_a_hole();
    }
  }

  [[gnu::noinline]] void make_last_freed_a_hole() noexcept {
    extent* block = std::exchange(last_freed_, nullptr);
    blocks_.remove(block);
    make_holes(block, policy_.freeing_lane());
  }

  CUdeviceptr hand_out(extent* block, std::uint32_t kind, const request& wanted) noexcept {
    block->owner = kind & extent::live;
    block->requested_bytes = wanted.requested_bytes;
    block->tag = wanted.tag;
    block->heir = wanted.heir;
    block->uses = nullptr;
    usage_.requested_bytes += wanted.requested_bytes;
    usage_.placed_bytes += wanted.bytes;
    ++usage_.blocks;
    peak_ = std::max(peak_, usage_.placed_bytes);
    return block->address;
  }

  void count_free(const extent& block) noexcept {
    VRAMKIT_ASSERT(!block.is_hole() && usage_.blocks > 0, "only a live block is freed");
    usage_.requested_bytes -= block.requested_bytes;
    usage_.placed_bytes -= block.bytes();
    policy_.count_free(usage_.blocks--);
  }

  alignas(64) spin_lock lock_;
  std::atomic<const void*> last_user_{nullptr};
  arena_usage usage_;
  std::size_t peak_ = 0;          // of the placed bytes, since the last tick
  extent* last_freed_ = nullptr;  // on the freeing lane; still in `blocks_`, and not yet a hole
  std::size_t withdrawn_bytes_ = 0;
  block_table blocks_;
  zone_policy zones_;
  ordered_space space_;
  reuse_policy policy_;
  arena_pages pages_;
  block_table loans_;
  std::size_t lent_bytes_ = 0;
  std::size_t blocks_kept_for_good_ = 0;
  std::array<std::size_t, ticks_per_idle_time> recent_peaks_{};
  std::size_t ticks_ = 0;
};

using arena_lock = std::unique_lock<arena>;

}  // namespace detail
VRAMKIT_NAMESPACE_END
