#pragma once

#include <vramkit/detail/pages/page_budget.hpp>

#include <algorithm>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

/// Reserved device addresses, which cost no memory.
class address_range {
 public:
  /// Takes `wanted` bytes, or as few as `needed` where the driver is short of addresses.
  address_range(std::size_t wanted, std::size_t needed, std::size_t alignment)
      : bytes_{std::max(round_up(wanted, alignment), needed)} {
    for (;;) {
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
  address_range(const address_range&) = delete;
  address_range& operator=(const address_range&) = delete;
  ~address_range() { api_->address_free(address_, bytes_); }

  [[nodiscard]] CUdeviceptr address() const noexcept { return address_; }
  [[nodiscard]] std::size_t bytes() const noexcept { return bytes_; }

 private:
  const cuda_api* api_ = &cuda();
  CUdeviceptr address_ = 0;
  std::size_t bytes_;
};

}  // namespace detail
VRAMKIT_NAMESPACE_END
