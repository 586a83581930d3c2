#pragma once

#include <vramkit/detail/bytes.hpp>

#include <algorithm>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

constexpr std::size_t floor_power_of_two(std::size_t n) {
  return std::size_t{1} << floor_log2(n | 1U);
}

/// The size of the next page, when `wanted` more bytes are to join `held` with `room` to spare.
///
/// The driver's time goes by the page and waste goes by its size, so pages grow with the pool and
/// with the request, and shrink again near a limit.
constexpr std::size_t next_page_bytes(std::size_t held, std::size_t wanted, std::size_t room,
                                      std::size_t smallest) {
  const std::size_t largest = std::clamp((held + wanted) / 128, 32_MiB, 256_MiB);
  const std::size_t quick = std::max((held + wanted) / 64, wanted);
  return std::max(smallest, floor_power_of_two(std::min({quick, largest, room / 512})));
}

}  // namespace detail
VRAMKIT_NAMESPACE_END
