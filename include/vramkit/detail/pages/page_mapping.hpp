#pragma once

#include <vramkit/detail/invariant.hpp>
#include <vramkit/detail/pages/page_budget.hpp>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

/// Owns the mapping of one page at one address, or nothing yet. While it is mapped, its pool's new
/// peers reach it.
class page_mapping {
 public:
  page_mapping() = default;
  page_mapping(const page_mapping&) = delete;
  page_mapping& operator=(const page_mapping&) = delete;
  ~page_mapping() { drop(); }

  [[nodiscard]] bool is_mapped() const noexcept { return access_ != nullptr; }

  void map(CUmemGenericAllocationHandle handle, CUdeviceptr address, std::size_t bytes,
           page_access& access) {
    VRAMKIT_ASSERT(!is_mapped(), "a mapping shows one page");
    check_room(api_->page_map(address, bytes, 0, handle, 0), bytes, "mapping a page");
    place_ = {address, bytes};
    access_ = &access;
    access.list(place_);
  }

  /// If it throws, the page stays mapped.
  void unmap() {
    if (const CUresult result = take_down(); result != CUDA_SUCCESS) {
      access_->list(place_);
      static_cast<void>(access_->grant(place_.address, place_.bytes));  // a peer may have come
      throw_driver_error(result, "unmapping a page");
    }
    access_ = nullptr;
  }

  /// For a mapping whose page is about to go, whatever the driver says.
  void drop() noexcept {
    if (take_down() != CUDA_SUCCESS) {
      insist_on_call([this] { return api_->page_unmap(place_.address, place_.bytes); });
    }
    access_ = nullptr;
  }

 private:
  /// Unmapping may wait for the device, so the list's lock is not held across it.
  CUresult take_down() noexcept {
    if (access_ == nullptr) {
      return CUDA_SUCCESS;
    }
    access_->unlist(place_);
    return api_->page_unmap(place_.address, place_.bytes);
  }

  const cuda_api* api_ = &cuda();
  page_access* access_ = nullptr;  // null unless mapped
  page_access::entry place_;
};

}  // namespace detail
VRAMKIT_NAMESPACE_END
