#pragma once

#include <vramkit/detail/pages/mapped_range.hpp>
#include <vramkit/detail/pool/arena.hpp>
#include <vramkit/detail/pool/page_sizes.hpp>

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

  /// The zone that the plan adds to.
  [[nodiscard]] unsigned zone() const noexcept { return zone_; }

  /// Exactly that many bytes.
  void plan_kept_pages(std::size_t bytes) {
    zone_ = options_->can_stitch() ? kept_zone : 0;
    largest_page_ = kept_page_bytes;
    plan_hole(bytes, bytes);
  }

  /// One hole for the block, and `padding` more.
  void plan_whole_block(const request& wanted, std::size_t padding) {
    choose_pages_for(wanted, 0);
    plan_hole(wanted.bytes + padding);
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
    choose_pages_for(wanted, stitchable_bytes);
    const std::size_t shortfall = round_up(wanted.bytes - stitchable_bytes, unit());
    // Stitching costs driver calls, so it has to save more than a sliver.
    const std::size_t worthwhile =
        std::min(shortfall + (arena_->pages().bytes() / 1024), room_.bytes);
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
                       ? range.take_mapped(next.addresses->address, next.sizes, borrowed_)
                       : range.take_segment(next.sizes.front(), checked_ ? &*checked_ : nullptr);
    }
  }

  /// Makes the pages holes of `owner`. A checked block stays withheld instead, and is returned.
  [[gnu::cold]] extent* add_to(hole_list& owner) {
    arena_->policy().set_capacity(arena_->pages().bytes() + planned_bytes_ + room_.bytes);
    placement& extents = arena_->space().extents();
    extents.reserve(1);
    extent* added = nullptr;
    for (piece& next : pieces_) {
      added = std::exchange(next.addresses, nullptr);
      if (added != nullptr) {
        arena_->pages().adopt(std::move(next.pages));
        arena_->zones().count_page(added->zone, next.sizes.front(),
                                   arena_->pages().mean_page_bytes());
      } else {
        added = arena_->pages().add_range(std::move(next.pages));
      }
      if (!checked_) {
        extents.release(std::exchange(added, nullptr), owner, 0);
      }
    }
    return added;
  }

  /// The same for a capture in a group, whose lane has the aliases from its graph's start on.
  [[gnu::cold]] extent* add_to(lane& own) noexcept {
    piece& only = pieces_.front();
    for (std::size_t i = 0; i < only.sizes.size() && !borrowed_->spare.empty(); ++i) {
      borrowed_->spare.pop_back();
    }
    arena_->pages().adopt(std::move(only.pages));
    placement::release_apart(std::exchange(only.addresses, nullptr), *own.holes,
                             own.captured->first_ticket);
    return nullptr;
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

  void choose_pages_for(const request& wanted, std::size_t stitchable_bytes) noexcept {
    if (!options_->can_stitch()) {
      return;
    }
    borrowed_ = wanted.borrowed();
    if (wanted.capture != nullptr) {
      zone_ = captured_zone_for(wanted);
      largest_page_ = borrowed_ != nullptr ? unit() : graph_page_bytes(wanted.bytes);
      is_exact_ = true;
      room_.bytes += borrowed_ != nullptr ? borrowed_->spare.size() * unit() : 0;
      return;
    }
    const arena_usage& usage = arena_->usage();
    zone_ = growing_zone_for(wanted.bytes);
    largest_page_ =
        largest_page_for(wanted.bytes, (usage.placed_bytes + wanted.bytes) / (usage.blocks + 1),
                         options_->budget->held_bytes(), room_);
    if (zone_ == 2 &&
        is_loose(arena_->pages().bytes(), usage.placed_bytes + stitchable_bytes +
                                              arena_->space().count_kept_back(false).for_graphs)) {
      largest_page_ = std::max(largest_page_ / 2, std::min(largest_page_, small_page_bytes));
    }
    // Such pages suit every class but the smallest, which may then fill each other's holes.
    zone_ = largest_page_ <= small_page_bytes ? std::min(zone_, 1U) : zone_;
  }

  [[nodiscard]] std::size_t page_bytes(std::size_t filled, std::size_t wanted) const noexcept {
    const std::size_t held = arena_->pages().bytes() + planned_bytes_ + filled;
    return largest_page_ != 0
               ? std::min(zoned_page_bytes(held, wanted - filled, largest_page_, unit(), is_exact_),
                          room_.bytes - filled)
               : next_page_bytes(held, wanted - filled, room_.bytes - filled, unit());
  }

  void plan_hole(std::size_t bytes, std::size_t most = SIZE_MAX) {
    const std::size_t wanted = round_up(bytes, unit());
    require_room(room_, wanted);
    if (options_->source.virtual_memory) {
      fill(gap_of(wanted, wanted), wanted, most);
    } else {
      pieces_.emplace_back().sizes.push_back(std::clamp(page_bytes(0, wanted), wanted, most));
    }
  }

  /// The zone's smallest gap of at least `least` bytes, or else a new range of at least `needed`.
  /// Where the addresses have run out, a gap in any zone will do.
  [[gnu::cold]] extent* gap_of(std::size_t least, std::size_t needed) {
    ordered_space& space = arena_->space();
    if (extent* gap = space.gaps().find(granules_in(least), zone_)) {
      return gap;
    }
    space.extents().reserve(1);
    try {
      const address_range& range = reserve(needed);
      return space.extents().release(
          space.extents().add_range(range.address(), range.bytes(), zone_), space.gaps(), 0);
    } catch (const lack_of_room&) {
      extent* gap = space.gaps().find_in(granules_in(least), arena_->zones().all_zones());
      if (gap == nullptr || has_aliases(zone_)) {
        throw;
      }
      zone_ = gap->zone;
      return gap;
    }
  }

  /// No block spans two ranges, so they are ample, above all for the largest blocks.
  const address_range& reserve(std::size_t needed) {
    mapped_range& range = arena_->pages().range();
    const std::size_t in_use = range.bytes() + needed;
    const std::size_t most = std::min(2 * options_->budget->most_bytes(), max_extent_bytes);
    const bool is_small = zone_ < 2 || zone_ == small_group_zone;
    const std::size_t times_use = is_small ? std::min(16 * in_use, in_use + 4_GiB) : 64 * in_use;
    const std::size_t ample = std::min(std::max(times_use, 256_MiB), most);
    return range.reserve(std::min(std::max(in_use / 2, 32_MiB), most), needed, unit(), ample);
  }

  /// Plans at least `wanted` bytes at the front of a gap, and says how many. Takes no more than
  /// `most`, the room or the gap.
  [[gnu::cold]] std::size_t fill(extent* gap, std::size_t wanted, std::size_t most = SIZE_MAX) {
    placement& extents = arena_->space().extents();
    extents.reserve(1);
    piece& added = pieces_.emplace_back();
    added.sizes = cut_into_pages(wanted, [&](std::size_t filled) {
      return std::min(page_bytes(filled, wanted), std::min(most, gap->bytes()) - filled);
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
      if (gap->zone != zone_) {
        return;
      }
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
    is_exact_ = true;
    if (borrowed_ != nullptr) {  // one piece, since each would start at the same spare page
      plan_hole(std::exchange(bytes, 0));
    }
    while (bytes > 0) {
      extent* gap = gap_of(unit(), bytes);
      bytes = subtract_or_zero(bytes, fill(gap, std::min(bytes, gap->bytes())));
    }
  }

  arena* arena_;
  const arena_options* options_;
  std::unique_lock<std::mutex> no_other_growth_;
  room room_;
  std::list<piece> pieces_;
  std::size_t planned_bytes_ = 0;
  unsigned zone_ = 0;
  std::size_t largest_page_ = 0;  // 0 in an arena with no zones
  bool is_exact_ = false;         // where the rest of a page would serve nobody
  borrowed_pages* borrowed_ = nullptr;
  std::optional<checked_block> checked_;
};

}  // namespace detail
VRAMKIT_NAMESPACE_END
