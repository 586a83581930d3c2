#pragma once

#include <vramkit/detail/placement/extent.hpp>

#include <cstdint>
#include <vector>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

/// Leads from an address to its live block. Chained through the extents, so it allocates only to
/// grow.
class block_table {
 public:
  [[nodiscard]] std::size_t size() const noexcept { return size_; }

  void reserve_one() {
    if (2 * size_ >= buckets_.size()) {
      double_buckets();
    }
  }

  void insert(extent* block) noexcept {
    link(block);
    ++size_;
  }

  [[nodiscard]] extent* find(std::uint64_t address) const noexcept {
    extent* block = buckets_[bucket_of(address)];
    while (block != nullptr && block->address != address) {
      block = block->next;
    }
    return block;
  }

  void remove(const extent* block) noexcept {
    extent** link = &buckets_[bucket_of(block->address)];
    while (*link != block) {
      link = &(*link)->next;
    }
    *link = block->next;
    --size_;
  }

  template <class Visitor>
  void for_each(const Visitor& visit) const {
    for (const extent* block : buckets_) {
      for (; block != nullptr; block = block->next) {
        visit(*block);
      }
    }
  }

 private:
  static constexpr unsigned initial_bits = 10;

  [[nodiscard]] std::size_t bucket_of(std::uint64_t address) const noexcept {
    constexpr std::uint64_t golden_ratio = 0x9E3779B97F4A7C15;
    return ((address / granule_bytes) * golden_ratio) >> shift_;
  }

  void link(extent* block) noexcept {
    extent*& head = buckets_[bucket_of(block->address)];
    block->next = head;
    head = block;
  }

  [[gnu::noinline]] void double_buckets() {
    std::vector<extent*> old(buckets_.size() * 2);
    old.swap(buckets_);
    --shift_;
    for (extent* block : old) {
      while (block != nullptr) {
        extent* next = block->next;
        link(block);
        block = next;
      }
    }
  }

  std::vector<extent*> buckets_ = std::vector<extent*>(std::size_t{1} << initial_bits);
  unsigned shift_ = 64 - initial_bits;
  std::size_t size_ = 0;
};

}  // namespace detail
VRAMKIT_NAMESPACE_END
