#pragma once

#include <cuda.h>

#include <cstddef>
#include <iterator>
#include <map>
#include <optional>
#include <set>
#include <utility>

namespace vramkit_sim::detail {

constexpr std::size_t round_up(std::size_t value, std::size_t step) {
  return (value + step - 1) / step * step;
}

/// Free addresses, handed out by best fit.
class free_ranges {
 public:
  std::optional<CUdeviceptr> take(std::size_t bytes, std::size_t alignment) {
    for (auto at = by_size_.lower_bound({bytes, 0}); at != by_size_.end(); ++at) {
      const auto [size, start] = *at;
      const std::size_t padding = round_up(start, alignment) - start;
      if (padding <= size - bytes) {
        remove(start);
        insert(start, padding);
        insert(start + padding + bytes, size - padding - bytes);
        return start + padding;
      }
    }
    return std::nullopt;
  }

  /// Returns the size of the free range that these bytes are now part of.
  std::size_t give(CUdeviceptr start, std::size_t bytes) {
    if (by_start_.count(start + bytes) != 0) {
      bytes += remove(start + bytes);
    }
    if (const auto after = by_start_.lower_bound(start); after != by_start_.begin()) {
      const auto [before, size] = *std::prev(after);
      if (before + size == start) {
        start = before;
        bytes += remove(before);
      }
    }
    insert(start, bytes);
    return bytes;
  }

  /// Withdraws the free range that begins here, and returns its size.
  std::size_t remove(CUdeviceptr start) {
    const std::size_t bytes = by_start_.extract(start).mapped();
    by_size_.erase({bytes, start});
    return bytes;
  }

 private:
  void insert(CUdeviceptr start, std::size_t bytes) {
    if (bytes != 0) {
      by_start_.emplace(start, bytes);
      by_size_.emplace(bytes, start);
    }
  }

  std::map<CUdeviceptr, std::size_t> by_start_;
  std::set<std::pair<std::size_t, CUdeviceptr>> by_size_;
};

}  // namespace vramkit_sim::detail
