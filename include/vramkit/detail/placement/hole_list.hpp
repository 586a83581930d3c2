#pragma once

#include <vramkit/detail/placement/extent.hpp>

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

/// One owner's holes, binned by zone and then by size under two levels of bitmaps, as in TLSF. Its
/// arena's lock guards it.
class hole_list : immovable {
 public:
  hole_list(std::uint32_t id, unsigned zones)
      : id_{id}, heads_(std::size_t{zones} * bin_count, &end_) {}

  [[nodiscard]] std::uint32_t id() const noexcept { return id_; }
  [[nodiscard]] bool empty() const noexcept { return any() == nullptr; }

  /// The ticket that this owner's next free gets.
  [[nodiscard]] ticket_number open_ticket() const noexcept { return open_ticket_; }
  ticket_number close_ticket() noexcept {
    tail_granules_ = 0;
    largest_with_tail_ = 0;
    return open_ticket_++;
  }

  [[nodiscard]] bool has_tail(const extent& hole) const noexcept {
    return hole.ticket == open_ticket_;
  }
  /// The free bytes that need the open ticket.
  [[nodiscard]] std::size_t tail_bytes() const noexcept { return tail_granules_ * granule_bytes; }

  // These two avoid branches, which real workloads make unpredictable.
  void insert(extent* hole) noexcept {
    VRAMKIT_ASSERT(hole->granules > 0, "no hole is empty");
    const unsigned bin = bin_of(hole->granules, hole->zone);
    hole->owner = id_ & extent::live;
    hole->pointer_here = &heads_[bin];
    hole->next = heads_[bin];
    hole->next->pointer_here = &hole->next;
    heads_[bin] = hole;
    columns_[bin / row_size] |= 1U << (bin % row_size);
    rows_[bin / bin_count] |= 1U << (bin / row_size % row_count);
    tail_granules_ += tail_of(*hole);
    largest_with_tail_ =
        std::max(largest_with_tail_, static_cast<std::uint32_t>(has_tail(*hole)) * hole->granules);
  }

  void remove(extent* hole) noexcept {
    VRAMKIT_ASSERT(hole->owner == id_ && *hole->pointer_here == hole, "a hole leaves its own list");
    const unsigned bin = bin_of(hole->granules, hole->zone);
    *hole->pointer_here = hole->next;
    hole->next->pointer_here = hole->pointer_here;
    std::uint32_t& columns = columns_[bin / row_size];
    columns &= ~(static_cast<std::uint32_t>(heads_[bin] == &end_) << (bin % row_size));
    rows_[bin / bin_count] &=
        ~(static_cast<std::uint32_t>(columns == 0) << (bin / row_size % row_count));
    tail_granules_ -= tail_of(*hole);
  }

  /// A hole of at least that size, which is not 0, within one bin of the best fit. Only the first
  /// hole in the request's own bin is tried, which is the one freed last.
  [[nodiscard]] extent* find(std::uint32_t granules, unsigned zone = 0) const noexcept {
    const unsigned bin = bin_of(granules, zone);
    if (extent* same = heads_[bin]; same->granules >= granules) {
      return same;
    }
    return first_above(bin);
  }

  /// The same in the first of the zones that has one.
  [[nodiscard]] extent* find_in(std::uint32_t granules, zone_list zones) const noexcept {
    extent* found = nullptr;
    while (found == nullptr && !zones.empty()) {
      found = find(granules, zones.pop_front());
    }
    return found;
  }

  /// Null if there is none.
  [[nodiscard]] extent* any() const noexcept {
    for (unsigned zone = 0; zone < zone_count; ++zone) {
      if (rows_[zone] != 0) {
        return first_above(zone * bin_count);
      }
    }
    return nullptr;
  }

  /// Starts fetching what `find` would read.
  void prefetch(std::uint32_t granules) const noexcept {
    __builtin_prefetch(heads_[bin_of(granules, 0)], 1);
    __builtin_prefetch(first_above(bin_of(granules, 0)), 1);
  }

  /// Visits the holes from the smallest bin up. The visitor must not change the list.
  template <class Visitor>
  void for_each(const Visitor& visit) const {
    for (unsigned zone = 0; zone < zone_count; ++zone) {
      for (extent* head = first_above(zone * bin_count); head != nullptr;
           head = first_above(bin_of(head->granules, zone))) {
        for (extent* hole = head; hole != &end_; hole = hole->next) {
          visit(hole);
        }
      }
    }
  }

  /// Takes time linear in the holes.
  [[nodiscard]] std::size_t count_bytes() const noexcept {
    std::size_t bytes = 0;
    for_each([&](const extent* hole) { bytes += hole->bytes(); });
    return bytes;
  }

  /// Whether `tail_bytes` would stay within `most` with the block freed. Tails that it joins
  /// swallow what lies between them.
  [[nodiscard]] bool tail_has_room(const extent& block, std::size_t most) const noexcept {
    const std::size_t certain = tail_granules_ + block.granules;
    if ((certain + (2 * std::size_t{largest_with_tail_})) * granule_bytes <= most) {
      return true;  // and the neighbours, which are seldom in cache, were not read
    }
    const auto joins = [&](const extent& beside) {
      return static_cast<std::uint32_t>(beside.owner == id_) &
             static_cast<std::uint32_t>(has_tail(beside));
    };
    const extent& before = block.before != nullptr ? *block.before : end_;
    const extent& after = block.after != nullptr ? *block.after : end_;
    const std::size_t swallowed = (std::size_t{joins(before)} * before.after_tail) +
                                  (std::size_t{joins(after)} * after.before_tail);
    return (certain + swallowed) * granule_bytes <= most;
  }

  [[nodiscard]] std::uint32_t tail_of(const extent& hole) const noexcept {
    return static_cast<std::uint32_t>(has_tail(hole)) *
           (hole.granules - hole.before_tail - hole.after_tail);
  }

 private:
  static constexpr unsigned row_bits = 5;
  static constexpr unsigned row_size = 1U << row_bits;
  static constexpr unsigned row_count = 32;  // in each zone: a few more than sizes need
  static constexpr unsigned bin_count = row_count * row_size;

  static unsigned bin_of(std::uint32_t granules, unsigned zone) noexcept {
    const unsigned shift = floor_log2(granules | row_size) - row_bits;
    return (zone * bin_count) + (shift * row_size) + (granules >> shift);
  }

  static unsigned lowest_bit(std::uint32_t bits) noexcept {
    return static_cast<unsigned>(__builtin_ctz(bits));
  }

  [[nodiscard]] extent* first_above(unsigned bin) const noexcept {
    unsigned row = bin / row_size;
    std::uint32_t columns = columns_[row] & (~1U << (bin % row_size));
    if (columns == 0) {
      const std::uint32_t rows = rows_[row / row_count] & (~1U << (row % row_count));
      if (rows == 0) {
        return nullptr;
      }
      row = (row / row_count * row_count) + lowest_bit(rows);
      columns = columns_[row];
    }
    return heads_[(row * row_size) + lowest_bit(columns)];
  }

  extent end_;  // ends every bin, and fits nothing
  std::uint32_t id_;
  std::array<std::uint32_t, zone_count> rows_{};
  std::uint32_t largest_with_tail_ = 0;  // no hole with a tail has more granules
  ticket_number open_ticket_ = 1;
  std::size_t tail_granules_ = 0;
  std::array<std::uint32_t, std::size_t{zone_count} * row_count> columns_{};
  std::vector<extent*> heads_;
};

}  // namespace detail
VRAMKIT_NAMESPACE_END
