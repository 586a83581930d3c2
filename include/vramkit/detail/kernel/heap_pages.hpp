#pragma once

#include <vramkit/detail/kernel/heap_records.hpp>
#include <vramkit/detail/pages/mapped_range.hpp>

#include <algorithm>
#include <vector>

VRAMKIT_NAMESPACE_BEGIN
namespace detail::kernel {

/// One step of growth, in one piece.
struct growth_wish {
  std::size_t least_bytes = 0;
  std::size_t most_bytes = 0;
  /// Free at the heap's end, and so not needed again by a step that starts there.
  std::size_t free_end_bytes = 0;
};

/// Owns the pages under a heap's blocks and under its records, under `heap_backing`'s lock. Needs
/// the context to be current.
class heap_pages {
 public:
  /// Twice the addresses that could ever have pages leave room for gaps.
  heap_pages(page_budget& budget, std::size_t unit)
      : unit_{unit}, blocks_{budget}, records_{budget} {
    const std::size_t wanted =
        std::min(2 * budget.most_bytes(), std::size_t{max_chunks} * chunk_bytes);
    const std::size_t record_bytes = record_bytes_for(blocks_.reserve(wanted, unit, unit).bytes());
    records_.reserve(record_bytes, record_bytes, unit);
  }

  [[nodiscard]] CUdeviceptr base() const noexcept { return blocks_.addresses().address(); }
  [[nodiscard]] CUdeviceptr records() const noexcept { return records_.addresses().address(); }
  [[nodiscard]] std::size_t block_bytes() const noexcept { return blocks_.bytes(); }
  [[nodiscard]] unsigned end_chunk() const { return in_chunks(blocks_.end_offset()); }

  /// Backs as much as there is room for, or throws `lack_of_room` and changes nothing.
  chunk_run extend(growth_wish wish) {
    const gap site = choose_site(wish);
    const std::size_t spared = site.offset == blocks_.end_offset() ? wish.free_end_bytes : 0;
    const std::size_t least = whole_pages(subtract_or_zero(wish.least_bytes, spared));
    std::size_t bytes =
        std::min(whole_pages(subtract_or_zero(wish.most_bytes, spared)), site.bytes);

    page_budget& budget = blocks_.budget();
    const auto lock = budget.ledger().lock_growth();
    const room left = budget.room_to_grow();
    require_room(left, cost(site, least));
    require_room({site.bytes, memory_bound::address_space}, least);
    bytes = std::min(bytes, round_down(left.bytes, unit_));
    while (cost(site, bytes) > left.bytes) {
      bytes -= unit_;
    }

    page_set fresh_records =
        take(records_, records_.end_offset(), cost(site, bytes) - bytes, std::max(unit_, 8_MiB));
    blocks_.adopt(take(blocks_, site.offset, bytes, block_page_bytes(bytes)));
    records_.adopt(std::move(fresh_records));
    budget.note_peak();
    return {in_chunks(site.offset), in_chunks(bytes)};
  }

  /// Each page's chunks, lowest first.
  [[nodiscard]] std::vector<chunk_run> runs() const {
    std::vector<chunk_run> all;
    all.reserve(blocks_.pages().size());
    for (const auto& [address, held] : blocks_.pages()) {
      all.push_back({in_chunks(address - base()), in_chunks(held.bytes())});
    }
    return all;
  }

  /// Gives back these pages, and those under records that no longer describe any.
  void shrink(const std::vector<chunk_run>& leaving) {
    for (const chunk_run run : leaving) {
      blocks_.extract(base() + (std::size_t{run.first} * chunk_bytes));
    }
    records_.shrink_to(record_bytes_for(blocks_.end_offset()));
  }

 private:
  struct gap {
    std::size_t offset;
    std::size_t bytes;
  };

  static unsigned in_chunks(std::size_t bytes) {
    return static_cast<unsigned>(bytes / chunk_bytes);
  }

  [[nodiscard]] std::size_t whole_pages(std::size_t bytes) const {
    return std::max(round_up(bytes, unit_), unit_);
  }

  [[nodiscard]] std::size_t record_bytes_for(std::size_t end) const {
    return whole_pages(records_bytes(in_chunks(std::min(end, blocks_.addresses().bytes()))));
  }

  [[nodiscard]] std::size_t cost(gap site, std::size_t bytes) const {
    return bytes + subtract_or_zero(record_bytes_for(site.offset + bytes), records_.end_offset());
  }

  /// A kernel waits for each driver call, and one live block pins a whole page.
  [[nodiscard]] std::size_t block_page_bytes(std::size_t step) const {
    return std::max(unit_, floor_power_of_two(std::min((block_bytes() + step) / 8, 128_MiB)));
  }

  /// The first gap that trimming left and that is long enough, or else the end.
  [[nodiscard]] gap choose_site(const growth_wish& wish) const {
    const gap top{blocks_.end_offset(), blocks_.addresses().bytes() - blocks_.end_offset()};
    const bool end_has_room = top.bytes + wish.free_end_bytes >= wish.least_bytes && top.bytes > 0;
    if (end_has_room && 2 * wish.free_end_bytes >= wish.least_bytes) {
      return top;
    }
    std::size_t from = 0;
    for (const auto& [address, held] : blocks_.pages()) {
      const std::size_t offset = address - base();
      if (offset - from >= (end_has_room ? wish.most_bytes : wish.least_bytes)) {
        return {from, offset - from};
      }
      from = offset + held.bytes();
    }
    return top;
  }

  static page_set take(const mapped_range& range, std::size_t offset, std::size_t bytes,
                       std::size_t page_bytes) {
    const auto size_after = [&](std::size_t filled) {
      return std::min(page_bytes, bytes - filled);
    };
    return bytes == 0 ? page_set{}
                      : range.take_mapped(range.addresses().address() + offset,
                                          cut_into_pages(bytes, size_after));
  }

  std::size_t unit_;
  mapped_range blocks_;
  mapped_range records_;
};

}  // namespace detail::kernel
VRAMKIT_NAMESPACE_END
