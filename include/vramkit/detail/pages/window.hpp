#pragma once

#include <vramkit/detail/pages/address_range.hpp>
#include <vramkit/detail/pages/page.hpp>

#include <algorithm>
#include <vector>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

/// A second mapping that puts scattered pages side by side. It costs no memory.
class window {
 public:
  struct slot {
    const page* shown;  // null once unmapped
    CUdeviceptr address;
  };

  window(const std::vector<const page*>& pages, std::size_t bytes, std::size_t alignment,
         int device)
      : window{bytes, alignment} {  // delegating, so that a failure below runs the destructor
    slots_.reserve(pages.size());
    CUdeviceptr address = range_.address();
    for (const page* shown : pages) {
      shown->map_at(address);
      slots_.push_back({shown, address});
      address += shown->bytes();
    }
    grant_access(device, range_.address(), bytes);
  }
  window(const window&) = delete;
  window& operator=(const window&) = delete;

  ~window() {
    for (const slot& mapped : slots_) {
      if (mapped.shown != nullptr) {
        api_->page_unmap(mapped.address, mapped.shown->bytes());
      }
    }
  }

  [[nodiscard]] const std::vector<slot>& slots() const noexcept { return slots_; }

  [[nodiscard]] bool empty() const noexcept {
    return std::all_of(slots_.begin(), slots_.end(),
                       [](const slot& known) { return known.shown == nullptr; });
  }

  template <class Predicate>
  void unmap_if(const Predicate& chosen) {
    for (slot& mapped : slots_) {
      if (mapped.shown != nullptr && chosen(*mapped.shown)) {
        check(api_->page_unmap(mapped.address, mapped.shown->bytes()), "unmapping a page");
        mapped.shown = nullptr;
      }
    }
  }

 private:
  window(std::size_t bytes, std::size_t alignment) : range_{bytes, bytes, alignment} {}

  const cuda_api* api_ = &cuda();
  address_range range_;
  std::vector<slot> slots_;
};

}  // namespace detail
VRAMKIT_NAMESPACE_END
