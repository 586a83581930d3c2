#pragma once

#include <vramkit/detail/bytes.hpp>

#include <algorithm>
#include <array>
#include <cstddef>
#include <stdexcept>
#include <string>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

/// CUDA's heap behaves as nested cells, 24 to each cell of the next size. A block takes adjacent
/// cells of the smallest size of which it needs no more than 24. docs/device-heap.md has the
/// method.
struct heap_cell {
  std::size_t payload_bytes;
  std::size_t cost_bytes;
};
inline constexpr std::size_t heap_cells_per_group = 24;
inline constexpr std::size_t heap_block_header_bytes = 16;
inline constexpr std::array<heap_cell, 4> heap_cells{
    {{80, 93}, {2'064, 2'221}, {50'016, 53'300}, {1'250'016, 1'279'000}}};

}  // namespace detail

/// A size for `reserve_device_heap` at which `count` blocks of `block_bytes` can be live at once.
/// For blocks of several sizes, add the results.
inline std::size_t device_heap_bytes_for(std::size_t count, std::size_t block_bytes) {
  if (count == 0 || block_bytes == 0) {
    throw std::invalid_argument{"vramkit: cannot size a heap for " + std::to_string(count) +
                                " blocks of " + std::to_string(block_bytes) + " bytes"};
  }
  if (block_bytes > detail::max_request_bytes / 128 / count) {
    throw std::length_error{"vramkit: size overflow: an in-kernel heap for " +
                            std::to_string(count) + " blocks of " + std::to_string(block_bytes) +
                            " bytes"};
  }
  constexpr std::size_t group = detail::heap_cells_per_group;
  std::size_t bytes = 0;
  for (const detail::heap_cell& cell : detail::heap_cells) {
    const std::size_t cells =
        (block_bytes + detail::heap_block_header_bytes - 1) / cell.payload_bytes + 1;
    if (cells <= group) {
      const std::size_t per_group = group / cells;
      const std::size_t full_groups = (count - 1) / per_group;
      bytes = (full_groups * group + (count - full_groups * per_group) * cells) * cell.cost_bytes;
      break;
    }
    bytes = count * ((cells - 1) / group + 1) * group * cell.cost_bytes;
  }
  // A nearly full heap is slow, and threads that race for its last cells may miss some.
  return std::max(bytes + bytes / 8, 4_MiB);
}

VRAMKIT_NAMESPACE_END
