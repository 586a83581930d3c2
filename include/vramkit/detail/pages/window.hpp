#pragma once

#include <vramkit/detail/pages/mapped_range.hpp>
#include <vramkit/detail/pages/page.hpp>

#include <cstddef>
#include <list>
#include <vector>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

/// Owns what has been taken out of use and is yet to be given back, so that the unmapping, which
/// may wait for the device, can happen with no arena locked. Filling it cannot fail. Its members
/// end in the order that the driver needs, last to first.
struct departures {
  page_set pages;
  std::list<address_range> addresses;
  std::list<page_mapping> mappings;

  [[nodiscard]] bool empty() const noexcept {
    return pages.empty() && addresses.empty() && mappings.empty();
  }
};

/// A second mapping that puts scattered pages side by side. It costs no memory. Owns its addresses
/// and mappings, but not the pages, and leaves all unmapping to `departures`. Its arena's lock
/// guards it.
class window {
 public:
  struct slot {
    const page* shown;  // null once it has left
    CUdeviceptr address;
    std::list<page_mapping>::iterator mapping;
  };

  window(std::size_t bytes, std::size_t alignment) {
    addresses_.emplace_back(bytes, bytes, alignment);
  }

  /// If it throws, `close` the window.
  template <class PageAt>
  [[gnu::cold]] void show(std::size_t count, const PageAt& page_at, const page_budget& budget) {
    slots_.reserve(count);
    const address_range& range = addresses_.front();
    CUdeviceptr address = range.address();
    for (std::size_t index = 0; index < count; ++index) {
      const page* shown = page_at(index);
      slots_.push_back({shown, address, mappings_.emplace(mappings_.end())});
      shown->map_at(address, mappings_.back());
      address += shown->bytes();
    }
    VRAMKIT_ASSERT(address == range.address() + range.bytes(), "a window's pages fill it");
    grant_access(budget, range.address(), range.bytes());
  }

  [[nodiscard]] const std::vector<slot>& slots() const noexcept { return slots_; }
  [[nodiscard]] bool contains(CUdeviceptr address) const noexcept {
    return address - addresses_.front().address() < addresses_.front().bytes();
  }
  [[nodiscard]] bool is_closed() const noexcept { return addresses_.empty(); }

  /// Stops showing the chosen pages, and closes with the last one.
  template <class Predicate>
  void hide_if(const Predicate& chosen, departures& out) noexcept {
    for (slot& mapped : slots_) {
      if (mapped.shown != nullptr && chosen(*mapped.shown)) {
        out.mappings.splice(out.mappings.end(), mappings_, mapped.mapping);
        mapped.shown = nullptr;
      }
    }
    if (mappings_.empty()) {
      out.addresses.splice(out.addresses.end(), addresses_);
    }
  }

  void close(departures& out) noexcept {
    hide_if([](const page&) { return true; }, out);
  }

 private:
  std::list<address_range> addresses_;  // of one, to leave without allocating
  std::list<page_mapping> mappings_;
  std::vector<slot> slots_;
};

}  // namespace detail
VRAMKIT_NAMESPACE_END
