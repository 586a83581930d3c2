#pragma once

#include <vramkit/detail/pages/mapped_range.hpp>
#include <vramkit/detail/pool/arena.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <list>
#include <mutex>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

/// One step of an arena's growth: how many pages, of what sizes, and where. It is planned with the
/// arena locked, takes its pages with the arena unlocked, and is then added under the lock again.
/// Until then it owns the addresses and pages, and its end gives them back, with the arena
/// unlocked.
///
/// Holds the ledger's growth lock. Needs the context to be current.
class growth : immovable {
 public:
  [[gnu::cold]] explicit growth(arena& target)
      : arena_{&target},
        options_{&target.pages().options()},
        no_other_growth_{options_->budget->ledger().lock_growth()},
        room_{options_->budget->room_to_grow()} {
    room_.bytes = round_down(room_.bytes, unit());
  }
  [[gnu::cold]] ~growth() {
    for (piece& unused : pieces_) {
      unused.pages.clear();
      if (unused.addresses != nullptr) {
        const arena_lock locked{*arena_};
        arena_->space().extents().release(unused.addresses, arena_->space().gaps(), 0);
      }
    }
  }

  // Each plan throws `lack_of_room` if it can see that a bound is in the way.

  /// One hole of at least `bytes`, and at most `most`.
  [[gnu::cold]] void plan_hole(std::size_t bytes, std::size_t most = SIZE_MAX) {
    const std::size_t wanted = round_up(bytes, unit());
    require_room(room_, wanted);
    if (!options_->source.virtual_memory) {
      pieces_.emplace_back().sizes.push_back(std::clamp(page_bytes(0, wanted), wanted, most));
      return;
    }
    extent* gap = arena_->space().gaps().find(granules_in(wanted));
    fill(gap != nullptr ? gap : add_gap(wanted), wanted, most);
  }

  /// A segment that is just the block.
  void plan_checked_block(const request& wanted) {
    require_room(room_, wanted.bytes);
    pieces_.emplace_back().sizes.push_back(wanted.bytes);
    checked_ = checked_block{wanted.requested_bytes, wanted.alignment};
  }

  /// Just enough for the block: either to lengthen a free run, or, if `stitchable_bytes` of idle
  /// pages lie about, to make up the rest.
  [[gnu::cold]] void plan_for_block(const reach& usable, const request& wanted,
                                    std::size_t stitchable_bytes) {
    const std::size_t shortfall = round_up(wanted.bytes - stitchable_bytes, unit());
    // Stitching costs driver calls, so it has to save more than a sliver.
    const std::size_t worthwhile =
        std::min(shortfall + (arena_->pages().bytes() / 128), room_.bytes);
    const extension best = cheapest_extension(usable, wanted);
    if (best.gap != nullptr && best.bytes <= worthwhile) {
      fill(best.gap, best.bytes);
    } else if (stitchable_bytes == 0) {
      plan_hole(wanted.bytes);
    } else {
      plan_anywhere(shortfall);
    }
  }

  /// With the arena unlocked, since a failure unmaps what it had taken.
  [[gnu::cold]] void take_pages() {
    const mapped_range& range = arena_->pages().range();
    for (piece& next : pieces_) {
      next.pages = next.addresses != nullptr
                       ? range.take_mapped(next.addresses->address, next.sizes)
                       : range.take_segment(next.sizes.front(), checked_ ? &*checked_ : nullptr);
    }
  }

  /// Makes the pages holes of `owner`. A checked block stays withheld instead, and is returned.
  [[gnu::cold]] extent* add_to(hole_list& owner) {
    placement& extents = arena_->space().extents();
    extents.reserve(1);
    extent* added = nullptr;
    for (piece& next : pieces_) {
      added = std::exchange(next.addresses, nullptr);
      if (added != nullptr) {
        arena_->pages().range().adopt(std::move(next.pages));
      } else {
        added = arena_->pages().add_range(std::move(next.pages));
      }
      if (!checked_) {
        extents.release(std::exchange(added, nullptr), owner, 0);
      }
    }
    return added;
  }

 private:
  struct piece {
    extent* addresses = nullptr;  // withheld from a gap; null for a segment
    std::vector<std::size_t> sizes;
    page_set pages;
  };

  struct extension {
    extent* gap = nullptr;
    std::size_t bytes = 0;
  };

  [[nodiscard]] std::size_t unit() const noexcept { return options_->source.unit; }

  [[nodiscard]] std::size_t page_bytes(std::size_t filled, std::size_t wanted) const noexcept {
    return next_page_bytes(arena_->pages().bytes() + planned_bytes_ + filled, wanted - filled,
                           room_.bytes - filled, unit());
  }

  /// Reserves more addresses, at least `needed` of them.
  [[gnu::cold]] extent* add_gap(std::size_t needed) {
    ordered_space& space = arena_->space();
    space.extents().reserve(1);
    const std::size_t wanted = std::min(2 * options_->budget->most_bytes(),
                                        options_->for_large_blocks ? max_extent_bytes : 1_GiB);
    const address_range& range = arena_->pages().range().reserve(wanted, needed, unit());
    return space.extents().release(space.extents().add_range(range.address(), range.bytes()),
                                   space.gaps(), 0);
  }

  /// Plans at least `wanted` bytes at the front of a gap, and says how many. Takes no more than
  /// `most`, the room or the gap.
  [[gnu::cold]] std::size_t fill(extent* gap, std::size_t wanted, std::size_t most = SIZE_MAX) {
    placement& extents = arena_->space().extents();
    extents.reserve(1);
    piece& added = pieces_.emplace_back();
    added.sizes = cut_into_pages(wanted, [&](std::size_t filled) {
      return std::min(page_bytes(filled, wanted),
                      floor_power_of_two(std::min(most, gap->bytes()) - filled));
    });
    const std::size_t bytes =
        std::accumulate(added.sizes.begin(), added.sizes.end(), std::size_t{0});
    VRAMKIT_ASSERT(bytes <= room_.bytes && bytes <= gap->bytes(), "growth stays within its room");
    added.addresses = extents.take(gap, gap->address, gap->address + bytes);
    planned_bytes_ += bytes;
    room_.bytes -= bytes;
    return bytes;
  }

  [[nodiscard]] extension cheapest_extension(const reach& usable, const request& wanted) const {
    extension best;
    usable.space().gaps().for_each([&](extent* gap) {
      const free_run run = run_around(gap, usable);
      const std::uint64_t end = round_up(run.begin, wanted.alignment) + wanted.bytes;
      if (end > run.end) {
        return;
      }
      const std::size_t needed = std::min(round_up(end - gap->address, unit()), gap->bytes());
      if (best.gap == nullptr || needed < best.bytes) {
        best = {gap, needed};
      }
    });
    return best;
  }

  /// Fills the smallest gaps first, so that the addresses in use stay compact.
  void plan_anywhere(std::size_t bytes) {
    require_room(room_, bytes);
    const hole_list& gaps = arena_->space().gaps();
    while (bytes > 0) {
      extent* gap = gaps.empty() ? add_gap(bytes) : gaps.find(1);
      bytes = subtract_or_zero(bytes, fill(gap, std::min(bytes, gap->bytes())));
    }
  }

  arena* arena_;
  const arena_options* options_;
  std::unique_lock<std::mutex> no_other_growth_;
  room room_;
  std::list<piece> pieces_;
  std::size_t planned_bytes_ = 0;
  std::optional<checked_block> checked_;
};

}  // namespace detail
VRAMKIT_NAMESPACE_END
