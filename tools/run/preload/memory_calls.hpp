#pragma once

// Plain and pitched memory, arrays and pages.

#include "run/preload/array_bytes.hpp"
#include "run/preload/kernel_calls.hpp"
#include "run/preload/pooled_malloc.hpp"

#include <map>
#include <mutex>
#include <vector>

namespace vramkit_run {

template <class Handle>
std::uint64_t key_of(Handle handle) {
  if constexpr (std::is_pointer_v<Handle>) {
    return reinterpret_cast<std::uintptr_t>(handle);
  } else {
    return handle;
  }
}

inline need need_for(std::size_t bytes, const char* what) {
  return {vramkit::detail::as_charged(std::min(bytes, vramkit::detail::max_request_bytes)), what};
}

/// `real` takes `handle` and then the rest.
template <class Handle, class... Rest>
CUresult create_block(const driver_function& real, block made, const need& wanted, Handle* handle,
                      Rest... rest) {
  watched_call call{made.card, memory_kind::allocations, wanted};
  const CUresult result = call(real, handle, rest...);
  if (result == CUDA_SUCCESS && made.card != nullptr) {
    made.most_bytes = wanted.bytes;
    call.has_moved_row(made.rise());
    own_work([&] { the<block_table>().add(key_of(*handle), made, nullptr, [&] { call.end(); }); });
  }
  return result;
}

/// `ended` has left the table, if it was there.
template <class... Arguments>
CUresult destroy_block(const driver_function& real, const std::optional<block_table::entry>& ended,
                       Arguments... arguments) {
  if (!ended) {
    return real(arguments...);
  }
  watched_call call{ended->second.card, memory_kind::allocations};
  const CUresult result = call(real, arguments...);
  if (result == CUDA_SUCCESS) {
    call.has_moved_row(-ended->second.rise());
  } else {
    own_work([&] { the<block_table>().put_back(*ended); });
  }
  return result;
}

inline std::optional<block_table::entry> take_block(std::uint64_t key,
                                                    CUstream stream = nullptr) noexcept {
  std::optional<block_table::entry> taken;
  own_work([&] { taken = the<block_table>().take(key, stream); });
  return taken;
}

inline CUresult allocate_segment(CUdeviceptr* address, std::size_t bytes) {
  static const driver_function real{"cuMemAlloc_v2"};
  return in_own_work
             ? real(address, bytes)
             : create_block(real,
                            {current_card(), block_source::own_segment, bytes, calling_context()},
                            need_for(bytes, "an allocation"), address, bytes);
}

inline CUresult free_segment(CUdeviceptr address) {
  static const driver_function real{"cuMemFree_v2"};
  return in_own_work
             ? real(address)
             : destroy_block(real, take_block(block_table::key_of_segment(address)), address);
}

/// The pool takes a few for a moment, to find the process's row.
inline CUresult create_own_page(CUmemGenericAllocationHandle* handle, std::size_t bytes,
                                const CUmemAllocationProp* properties, unsigned long long flags) {
  static const driver_function real{"cuMemCreate"};
  return in_own_work ? real(handle, bytes, properties, flags)
                     : create_block(real, {current_card(), block_source::own_segment, bytes},
                                    need_for(bytes, "a page"), handle, bytes, properties, flags);
}

inline CUresult release_own_page(CUmemGenericAllocationHandle handle) {
  static const driver_function real{"cuMemRelease"};
  return in_own_work ? real(handle)
                     : destroy_block(real, take_block(block_table::key_of_segment(handle)), handle);
}

/// This library's own copy of vramkit gets hooks from `dlsym` as anyone does. These would lead its
/// pool back to itself, or pass its pages off as the program's.
inline bool lead_pool_to_driver() {
  vramkit::detail::cuda_api& api =
      vramkit::detail::process_wide<vramkit::detail::loaded_driver>().api;
  api.segment_allocate = allocate_segment;
  api.segment_free = free_segment;
  api.page_create = create_own_page;
  api.page_release = release_own_page;
  return true;
}

inline CUresult allocate(const driver_function& real, CUdeviceptr* address, std::size_t bytes) {
  watched_card* card = current_card();
  if (card != nullptr && address != nullptr && serves_from_pool()) {
    [[maybe_unused]] static const bool once = lead_pool_to_driver();
    if (const CUdeviceptr pooled = the<pooled_malloc>().allocate(*card, bytes)) {
      *address = pooled;
      return CUDA_SUCCESS;
    }
  }
  return create_block(real, {card, block_source::driver, bytes, calling_context()},
                      need_for(bytes, "an allocation"), address, bytes);
}

inline CUresult allocate_pitched(const driver_function& real, CUdeviceptr* address, word pitch,
                                 std::size_t width, std::size_t height, unsigned element_bytes) {
  using vramkit::detail::max_request_bytes;
  const std::size_t row = vramkit::detail::round_up(std::min(width, max_request_bytes), 512);
  const std::size_t most =
      height != 0 && row > max_request_bytes / height ? SIZE_MAX : row * height;
  return create_block(
      real, {current_card(), block_source::driver, width * height, calling_context()},
      need_for(most, "a pitched allocation"), address, pitch, width, height, element_bytes);
}

inline CUresult free_block(const driver_function& real, CUdeviceptr address) {
  const auto ended = take_block(address);
  if (ended && ended->second.source == block_source::own_pool) {
    return the<pooled_malloc>().free(*ended);
  }
  // A block's second free must not reach the driver, which may know a whole segment by its address.
  if (!ended && the<block_table>().has(block_table::key_of_segment(address))) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  return destroy_block(real, ended, address);
}

inline CUresult free_async(const driver_function& real, CUdeviceptr address, CUstream given) {
  CUstream stream = real.resolve(given);
  const auto ended = take_block(address, stream);
  if (ended && ended->second.source == block_source::own_pool) {
    return the<pooled_malloc>().free(*ended);
  }
  if (!ended || ended->second.source != block_source::async_pool) {
    return destroy_block(real, ended, address, given);
  }
  const CUresult result = real(address, given);
  if (result != CUDA_SUCCESS) {
    own_work([&] { the<block_table>().put_back(*ended, stream); });
  }
  return result;
}

template <class... Rest>
CUresult create_array(const driver_function& real, const CUDA_ARRAY3D_DESCRIPTOR& shape,
                      unsigned levels, void** handle, Rest... rest) {
  const array_size size = size_of(shape, levels);
  return create_block(real,
                      {current_card(), block_source::driver, size.least_bytes, calling_context()},
                      need_for(size.most_bytes, "an array"), handle, rest...);
}

inline CUresult create_2d_array(const driver_function& real, void** handle,
                                const CUDA_ARRAY_DESCRIPTOR* shape) {
  return shape == nullptr
             ? real(handle, shape)
             : create_array(real,
                            {shape->Width, shape->Height, 0, shape->Format, shape->NumChannels, 0},
                            1, handle, shape);
}

inline CUresult create_3d_array(const driver_function& real, void** handle,
                                const CUDA_ARRAY3D_DESCRIPTOR* shape) {
  return shape == nullptr ? real(handle, shape) : create_array(real, *shape, 1, handle, shape);
}

inline CUresult create_mipmaps(const driver_function& real, void** handle,
                               const CUDA_ARRAY3D_DESCRIPTOR* shape, unsigned levels) {
  return shape == nullptr ? real(handle, shape, levels)
                          : create_array(real, *shape, levels, handle, shape, levels);
}

/// An array, or a page's handle.
inline CUresult release_handle(const driver_function& real, word handle) {
  return destroy_block(real, take_block(handle), handle);
}

inline CUresult create_page(const driver_function& real, CUmemGenericAllocationHandle* handle,
                            std::size_t bytes, const CUmemAllocationProp* properties, word flags) {
  const bool on_device =
      properties != nullptr && properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE;
  return create_block(
      real, {on_device ? card_at(properties->location.id) : nullptr, block_source::page, bytes},
      need_for(bytes, "a page"), handle, bytes, properties, flags);
}

/// Owns the list of the program's pages by the addresses that they are mapped at, under its lock.
class page_mappings {
 public:
  void add(CUdeviceptr address, std::uint64_t page) {
    const std::lock_guard lock{mutex_};
    pages_[address] = page;
  }

  std::map<CUdeviceptr, std::uint64_t> take(CUdeviceptr start, std::size_t bytes) {
    const std::lock_guard lock{mutex_};
    std::map<CUdeviceptr, std::uint64_t> taken;
    for (auto at = pages_.lower_bound(start); at != pages_.end() && at->first - start < bytes;) {
      taken.insert(pages_.extract(at++));
    }
    return taken;
  }

 private:
  std::mutex mutex_;
  std::map<CUdeviceptr, std::uint64_t> pages_;
};

inline CUresult map_page(const driver_function& real, CUdeviceptr address, word bytes, word offset,
                         word page, word flags) {
  const CUresult result = real(address, bytes, offset, page, flags);
  if (result == CUDA_SUCCESS && the<block_table>().add_reference(page)) {
    own_work([&] { the<page_mappings>().add(address, page); });
  }
  return result;
}

inline CUresult retain_page(const driver_function& real, word* page, word address) {
  const CUresult result = real(page, address);
  if (result == CUDA_SUCCESS) {
    the<block_table>().add_reference(*page);
  }
  return result;
}

/// Many programs release a handle as soon as it is mapped, and then this is what frees the page.
inline CUresult unmap_pages(const driver_function& real, CUdeviceptr start, std::size_t bytes) {
  std::map<CUdeviceptr, std::uint64_t> mapped;
  std::vector<block_table::entry> ended;
  own_work([&] {
    mapped = the<page_mappings>().take(start, bytes);
    for (const auto& [address, page] : mapped) {
      if (const auto last = the<block_table>().take(page)) {
        ended.push_back(*last);
      }
    }
  });
  watched_call call{ended.empty() ? nullptr : ended.front().second.card, memory_kind::allocations};
  const CUresult result = call(real, start, bytes);
  own_work([&] {
    std::ptrdiff_t freed = 0;
    for (block_table::entry& page : ended) {
      freed += static_cast<std::ptrdiff_t>(page.second.bytes);
      if (result != CUDA_SUCCESS) {
        page.second.references = 0;
        the<block_table>().put_back(page);
      }
    }
    if (result == CUDA_SUCCESS) {
      call.has_moved_row({-freed});
      return;
    }
    for (const auto& [address, page] : mapped) {
      the<block_table>().add_reference(page);
      the<page_mappings>().add(address, page);
    }
  });
  return result;
}

}  // namespace vramkit_run
