#pragma once

#include <vramkit/detail/bytes.hpp>
#include <vramkit/detail/insist.hpp>
#include <vramkit/detail/invariant.hpp>
#include <vramkit/detail/pages/page.hpp>
#include <vramkit/detail/pages/page_budget.hpp>

#include <sys/resource.h>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <utility>
#include <vector>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

/// Whether `ulimit -v` is set, which counts device addresses too.
inline bool has_address_limit() noexcept {
  rlimit addresses{};
  return getrlimit(RLIMIT_AS, &addresses) != 0 || addresses.rlim_cur != RLIM_INFINITY;
}

/// Reserved device addresses, which cost no memory.
class address_range : immovable {
 public:
  /// Takes `wanted` bytes, or as few as `needed` where the driver is short of addresses. If they
  /// are plentiful, it takes `ample`: but where they are not, the rest of the program needs them.
  [[gnu::cold]] address_range(std::size_t wanted, std::size_t needed, std::size_t alignment,
                              std::size_t ample = 0)
      : bytes_{round_up(ample, alignment)} {
    if (ample >= needed && !has_address_limit() &&
        api_->address_reserve(&address_, bytes_, alignment, 0, 0) == CUDA_SUCCESS) {
      return;
    }
    for (bytes_ = std::max(round_up(wanted, alignment), needed);;) {
      const CUresult result = api_->address_reserve(&address_, bytes_, alignment, 0, 0);
      if (result != CUDA_ERROR_OUT_OF_MEMORY) {
        check(result, "reserving addresses");
        return;
      }
      if (bytes_ == needed) {
        throw lack_of_room{memory_bound::address_space, needed};
      }
      bytes_ = std::max(round_down(bytes_ / 2, alignment), needed);
    }
  }
  ~address_range() { api_->address_free(address_, bytes_); }

  [[nodiscard]] CUdeviceptr address() const noexcept { return address_; }
  [[nodiscard]] std::size_t bytes() const noexcept { return bytes_; }

 private:
  const cuda_api* api_ = &cuda();
  CUdeviceptr address_ = 0;
  std::size_t bytes_;
};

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

/// Pages by address. They pass between sets without allocating, so no failure can lose one.
using page_set = std::map<CUdeviceptr, page>;

/// Sizes that add up to at least `bytes`. `size_after(filled)` gives each in turn.
template <class SizeAfter>
std::vector<std::size_t> cut_into_pages(std::size_t bytes, const SizeAfter& size_after) {
  std::vector<std::size_t> sizes;
  for (std::size_t filled = 0; filled < bytes; filled += sizes.back()) {
    sizes.push_back(size_after(filled));
  }
  return sizes;
}

/// The sources that one capture of a group has yet to use, all of the smallest size. The large
/// arena's lock guards it, and only growth changes it.
struct borrowed_pages {
  std::atomic<std::uint64_t> borrower{0};
  std::vector<std::shared_ptr<page>> spare;  // the last goes first
};

/// Owns device addresses and the pages under parts of them, for an arena, a growable buffer or a
/// kernel allocator's heap. Its owner's lock guards it, and the context must be current.
///
/// Pages are taken first, which needs the ledger's growth lock and no other, and adopted
/// afterwards. Dropping them in between takes the step back.
class mapped_range {
 public:
  explicit mapped_range(page_budget& budget) noexcept : budget_{&budget} {}

  [[nodiscard]] page_budget& budget() const noexcept { return *budget_; }
  [[nodiscard]] const page_set& pages() const noexcept { return pages_; }
  [[nodiscard]] std::size_t bytes() const noexcept { return bytes_; }
  /// The serial number of the next page to be adopted.
  [[nodiscard]] std::uint64_t next_serial() const noexcept { return next_serial_; }

  /// See `address_range`. A large `ample` is taken only if the driver has several times as much.
  const address_range& reserve(std::size_t wanted, std::size_t needed, std::size_t alignment,
                               std::size_t ample = 0) {
    if (ample > 1_GiB && address_range{0, needed, alignment, 4 * ample}.bytes() < 4 * ample) {
      ample = 0;
    }
    return addresses_.emplace_back(wanted, needed, alignment, ample);
  }

  /// No page may be mapped in the reservation that starts there.
  void unreserve(CUdeviceptr start) noexcept {
    addresses_.remove_if([start](const address_range& known) { return known.address() == start; });
  }

  /// For an owner that reserves once.
  [[nodiscard]] const address_range& addresses() const noexcept {
    VRAMKIT_ASSERT(addresses_.size() == 1, "only a single reservation has one start");
    return addresses_.front();
  }
  /// From that reservation's start to the end of the last page.
  [[nodiscard]] std::size_t end_offset() const noexcept {
    return pages_.empty() ? 0 : pages_.rbegin()->second.end() - addresses().address();
  }

  /// Pages of these sizes from `address` on, mapped and accessible. Some drivers advertise RDMA and
  /// then fail on such pages, so a failure is followed by a try without. With `borrowed` they are
  /// aliases, of its spare sources as far as those go.
  [[nodiscard, gnu::cold]] page_set take_mapped(CUdeviceptr address,
                                                const std::vector<std::size_t>& sizes,
                                                const borrowed_pages* borrowed = nullptr) const {
    CUresult failure = CUDA_SUCCESS;
    if (budget_->access().asks_for_rdma()) {
      try {
        return map_new_pages(address, sizes, true, borrowed);
      } catch (const lack_of_room&) {
        failure = CUDA_ERROR_OUT_OF_MEMORY;
      } catch (const error& refused) {
        failure = static_cast<CUresult>(refused.driver_code());
      }
    }
    page_set taken = map_new_pages(address, sizes, false, borrowed);
    if (failure != CUDA_SUCCESS) {  // only now is the flag shown to be the cause
      budget_->access().lose_rdma(failure);
    }
    return taken;
  }

  /// One `cuMemAlloc` range, wherever the driver puts it. `only` may say what it is to hold.
  [[nodiscard, gnu::cold]] page_set take_segment(std::size_t bytes,
                                                 const checked_block* only = nullptr) const {
    page_set taken;
    taken.try_emplace(0, *budget_, bytes, only);
    auto made = taken.extract(taken.begin());
    made.key() = made.mapped().address();
    taken.insert(std::move(made));
    return taken;
  }

  [[gnu::cold]] void adopt(page_set&& taken) noexcept {
    for (auto& [address, added] : taken) {
      added.set_serial(next_serial_++);
      bytes_ += added.bytes();
    }
    pages_.merge(taken);
    VRAMKIT_ASSERT(taken.empty(), "no two pages start at one address");
  }

  /// For a caller that will change what an alias shows.
  template <class Visitor>
  void for_each_page(const Visitor& visit) {
    for (auto& [address, known] : pages_) {
      visit(known);
    }
  }

  /// Hands a page over, still mapped. Dropping the node gives it back.
  page_set::node_type extract(CUdeviceptr address) noexcept {
    auto leaving = pages_.extract(address);
    VRAMKIT_ASSERT(!leaving.empty(), "a page leaves only the range that has it");
    bytes_ -= leaving.mapped().bytes();
    return leaving;
  }

  /// Gives back the pages that lie wholly beyond `offset`. Nothing may touch them any more.
  void shrink_to(std::size_t offset) noexcept {
    while (!pages_.empty()) {
      page& last = pages_.rbegin()->second;
      // A page that stays mapped must stay listed, or nothing could grow at its address again.
      if (last.address() - addresses().address() < offset || !insist([&] { last.unmap_home(); })) {
        return;
      }
      extract(last.address());
    }
  }

 private:
  [[nodiscard, gnu::cold]] page_set map_new_pages(CUdeviceptr first,
                                                  const std::vector<std::size_t>& sizes, bool rdma,
                                                  const borrowed_pages* borrowed) const {
    page_set made;
    CUdeviceptr end = first;
    for (const std::size_t size : sizes) {
      if (borrowed == nullptr) {
        made.try_emplace(end, *budget_, end, size, rdma).first->second.map_home();
      } else {
        auto source = made.size() < borrowed->spare.size()
                          ? borrowed->spare[borrowed->spare.size() - 1 - made.size()]
                          : std::make_shared<page>(*budget_, 0, size, rdma);
        VRAMKIT_ASSERT(source->bytes() == size, "a group's pages have one size");
        made.try_emplace(end, std::move(source), end, borrowed->borrower.load())
            .first->second.map_home();
      }
      end += size;
    }
    grant_access(*budget_, first, end - first);
    return made;
  }

  page_budget* budget_;
  std::size_t bytes_ = 0;
  std::uint64_t next_serial_ = 0;
  std::list<address_range> addresses_;  // before the pages, which must be unmapped first
  page_set pages_;
};

}  // namespace detail
VRAMKIT_NAMESPACE_END
