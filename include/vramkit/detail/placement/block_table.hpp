#pragma once

#include <vramkit/detail/placement/extent.hpp>

#include <atomic>
#include <cstdint>
#include <vector>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

/// Leads from an address to its live block. Chained through the extents, so it allocates only to
/// grow. Its arena's lock guards it.
class block_table {
 public:
  [[nodiscard]] std::size_t size() const noexcept { return size_; }

  /// With this many blocks, the records are seldom in cache, and fetching them early pays.
  [[nodiscard]] bool is_large() const noexcept { return shift_ <= large_shift; }

  /// Alone needs no lock: during growth it may fetch a wrong address, which is harmless.
  void prefetch(std::uint64_t address) const noexcept {
    if (const std::uintptr_t first = large_buckets_.load(std::memory_order_relaxed)) {
      const std::size_t bucket =
          hash(address) >> large_buckets_shift_.load(std::memory_order_relaxed);
      // NOLINTNEXTLINE(performance-no-int-to-ptr): no pointer to freed memory is ever formed
      __builtin_prefetch(reinterpret_cast<const void*>(first + (bucket * sizeof(void*))), 1);
    }
  }

  /// A small table is kept half empty, which costs little.
  void reserve_one() {
    if ((is_large() ? size_ : 2 * size_) >= buckets_.size()) {
      double_buckets();
    }
  }

  void insert(extent* block) noexcept {
    VRAMKIT_ASSERT(find(block->address) == nullptr, "no two blocks start at one address");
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
  static constexpr unsigned large_shift = 64 - 15;

  static std::uint64_t hash(std::uint64_t address) noexcept {
    constexpr std::uint64_t golden_ratio = 0x9E3779B97F4A7C15;
    return (address / granule_bytes) * golden_ratio;
  }

  [[nodiscard]] std::size_t bucket_of(std::uint64_t address) const noexcept {
    return hash(address) >> shift_;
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
    if (is_large()) {
      large_buckets_shift_ = shift_;
      large_buckets_ = reinterpret_cast<std::uintptr_t>(buckets_.data());
    }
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
  std::atomic<std::uintptr_t> large_buckets_{0};
  std::atomic<unsigned> large_buckets_shift_{large_shift};
};

}  // namespace detail
VRAMKIT_NAMESPACE_END
