#pragma once

#include <vramkit/detail/placement/extent.hpp>
#include <vramkit/detail/pool/request.hpp>
#include <vramkit/types/literals.hpp>

#include <algorithm>
#include <array>
#include <cstddef>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

// A live block pins every page that it touches. So that small blocks which outlive large ones pin
// little, large blocks fall into classes by size, and each class has a zone of addresses.
//
//   zone  blocks, MiB   pages, MiB
//   0     1 to 8        up to 8
//   1     from 8        up to 8
//   2     from 32       up to 16, or 32 in a large pool, and made only for blocks from 64
//   3     from 128      up to 64, and made only for blocks from 2,048
//   4     any           the pool's kept pages, which pin nothing since they never go back
//   5     a graph's     small, since all that a graph touches is pinned for as long as it exists
//   6     a group's     aliases of the group's pages, which serve only the capture that mapped them
//   7     the same, for blocks under 1 MiB, so that small outputs do not each keep a page

inline constexpr unsigned kept_zone = 4;
inline constexpr unsigned graph_zone = 5;
inline constexpr unsigned group_zone = 6;
inline constexpr unsigned small_group_zone = 7;
static_assert(small_group_zone < zone_count);

constexpr bool has_aliases(unsigned zone) noexcept { return zone >= group_zone; }

/// The zone that grows for a block in a capture.
inline unsigned captured_zone_for(const request& wanted) noexcept {
  if (wanted.borrowed() == nullptr) {
    return graph_zone;
  }
  return wanted.bytes < 1_MiB ? small_group_zone : group_zone;
}

/// The highest zone that a block may always use.
constexpr unsigned class_of(std::size_t bytes) noexcept {
  return std::min(floor_log2((bytes / 2_MiB) | 1U) / 2, 3U);
}

/// The zone that grows for a block. Large pages cost the driver no more time than small ones, but
/// leave larger slivers between blocks.
constexpr unsigned growing_zone_for(std::size_t bytes) noexcept {
  return bytes >= 2_GiB ? 3 : std::min(class_of(bytes), 2U);
}

/// Tells where a block may lie, under its arena's lock.
///
/// A block of the two smallest classes may also fill a hole among larger blocks, which keeps the
/// arena tight. Each *island* of such blocks would pin about one page more than it fills if the
/// rest went. So there may be only as many islands as would together pin less than the class has
/// live.
class zone_policy {
 public:
  zone_policy(bool is_zoned, bool has_kept_pages) noexcept
      : is_zoned_{is_zoned}, has_kept_pages_{has_kept_pages} {}

  [[nodiscard]] unsigned zones() const noexcept { return is_zoned_ ? zone_count : 1; }

  /// In the order in which to try them.
  [[nodiscard]] zone_list zones_for(const request& wanted) const noexcept {
    if (!is_zoned_) {
      return {0};
    }
    zone_list allowed = wanted.capture == nullptr ? usual_zones(class_of(wanted.bytes))
                                                  : zone_list{captured_zone_for(wanted)};
    if (has_kept_pages_) {
      allowed.push_front(kept_zone);
    }
    return allowed;
  }

  /// For a request that would otherwise fail.
  [[nodiscard]] zone_list all_zones() const noexcept {
    zone_list all{0};
    for (unsigned zone = 1; zone < std::min(zones(), group_zone); ++zone) {
      all.push_back(zone);
    }
    return all;
  }

  /// Follows growth. A few early pages may be larger than the rest, and are left out of account.
  void count_page(unsigned zone, std::size_t bytes, std::size_t mean_bytes) noexcept {
    largest_shared_page_ = std::max(largest_shared_page_, zone <= 2 ? bytes : 0);
    island_bytes_ = mean_bytes < 3_MiB ? 4_MiB : largest_shared_page_;
  }

  /// Follows a block's creation, and comes before its space is released.
  void count(const extent& block, bool is_new) noexcept {
    if (is_zoned_ && class_of(block.bytes()) < up_to_.size()) {
      count_small(block, is_new);
    }
  }

  [[nodiscard]] bool is_empty() const noexcept {
    return (up_to_[0].bytes | up_to_[0].islands | up_to_[1].bytes | up_to_[1].islands) == 0;
  }

 private:
  struct tally {
    std::size_t bytes = 0;
    std::size_t islands = 0;
  };

  [[nodiscard]] bool allows_another_island(unsigned limit) const noexcept {
    const tally& known = up_to_[limit];
    return (known.islands + 1) * island_bytes_ <= known.bytes - (known.bytes / 8);
  }

  [[gnu::noinline]] void count_small(const extent& block, bool is_new) noexcept {
    // The differences wrap around, and so do the sums.
    const std::size_t sign = is_new ? 1 : SIZE_MAX;
    for (unsigned limit = class_of(block.bytes()); limit < up_to_.size(); ++limit) {
      up_to_[limit].bytes += sign * block.bytes();
      if (block.owner == extent::live && block.zone > limit && block.zone < kept_zone) {
        up_to_[limit].islands +=
            sign * (1 - is_up_to(limit, block.before) - is_up_to(limit, block.after));
      }
    }
  }

  static std::size_t is_up_to(unsigned limit, const extent* neighbour) noexcept {
    return neighbour != nullptr && neighbour->owner == extent::live &&
                   class_of(neighbour->bytes()) <= limit
               ? 1
               : 0;
  }

  [[nodiscard]] zone_list usual_zones(unsigned own) const noexcept {
    switch (own) {
      case 0:
        return allows_another_island(0) && allows_another_island(1) ? zone_list{0, 1, 2}
                                                                    : zone_list{0};
      case 1:
        return allows_another_island(1) ? zone_list{1, 2} : zone_list{1};
      case 2:
        return {1, 2};
      default:
        return {3, 2, 1};
    }
  }

  bool is_zoned_;
  bool has_kept_pages_;
  std::size_t largest_shared_page_ = 16_MiB;
  std::size_t island_bytes_ = 16_MiB;  // what one is taken to pin
  std::array<tally, 2> up_to_;         // the blocks of class 0, and of classes 0 and 1
};

}  // namespace detail
VRAMKIT_NAMESPACE_END
