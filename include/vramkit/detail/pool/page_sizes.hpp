#pragma once

#include <vramkit/detail/ledger/device_ledger.hpp>
#include <vramkit/detail/pool/zones.hpp>

#include <algorithm>
#include <cstddef>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

/// The largest page that is to be made for a block.
///
/// The driver's time goes by the page. But for each block, about 0.6 of a page lies in slivers that
/// no window can use, so as a bound comes near, pages must be small beside the typical block. A
/// limit is taken to be near early, and to leave 3%, since someone chose it for this work; the
/// card, once half of it is held.
constexpr std::size_t largest_page_for(std::size_t block_bytes, std::size_t mean_block_bytes,
                                       std::size_t held, room left) {
  const std::size_t roomy = block_bytes < 64_MiB
                                ? largest_page_in(1)
                                : std::min(largest_page_in(growing_zone_for(block_bytes)),
                                           std::max(block_bytes / 4, held / 256));
  const bool is_limit = left.bound != memory_bound::device_memory;
  if (held + block_bytes <= (held + left.bytes) / (is_limit ? 32 : 2)) {
    return roomy;
  }
  const std::size_t near = is_limit ? std::max(mean_block_bytes / 20, block_bytes / 64)
                                    : std::max(mean_block_bytes / 4, block_bytes / 16);
  // A few huge blocks make the mean a poor guide to those that follow.
  return std::min({roomy, near, std::max(block_bytes / 4, largest_page_in(1))});
}

/// The size of the next page, when `wanted` more bytes are to join `held`. It passes `wanted` by
/// little of what is held, and a tiny arena has the smallest pages only.
constexpr std::size_t arena_page_bytes(std::size_t held, std::size_t wanted, std::size_t largest,
                                       std::size_t unit) {
  const std::size_t total = held + wanted;
  largest = std::max(unit, floor_power_of_two(std::min(largest, total / 16)));
  return std::min(largest, std::max(wanted, floor_power_of_two(total / 128)));
}

}  // namespace detail
VRAMKIT_NAMESPACE_END
