#pragma once

#include <vramkit/detail/driver/context.hpp>
#include <vramkit/detail/pages/page.hpp>
#include <vramkit/detail/pages/page_budget.hpp>
#include <vramkit/types/pool_options.hpp>

#include <algorithm>
#include <cstddef>
#include <string>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

/// Where an account's pages come from: mapped handles of virtual memory, or else segments.
struct page_source {
  bool virtual_memory = false;
  /// The smallest page. Every page is a multiple of it.
  std::size_t unit = 0;
};

inline bool has_virtual_memory(int device) {
  return device_attribute(device, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED) != 0;
}

/// `user` reads as "a kernel allocator".
[[gnu::cold]] inline void require_virtual_memory(int device, const char* user, const char* advice) {
  if (!has_virtual_memory(device)) {
    throw error{error_cause::unsupported, "device " + std::to_string(device) +
                                              " has no virtual memory, which " + user +
                                              " needs: " + advice};
  }
}

[[gnu::cold]] inline page_source page_source_for(pool_backend backend, int device) {
  if (backend == pool_backend::virtual_memory) {
    require_virtual_memory(device, "that back end", "use pool_backend::automatic or segments");
  } else if (backend == pool_backend::segments || !has_virtual_memory(device)) {
    return {false, 2_MiB};
  }
  std::size_t granularity = 0;
  const CUmemAllocationProp properties = page_properties(device);
  check(cuda().page_granularity(&granularity, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM),
        "reading the page size");
  return {true, std::max(granularity, 2_MiB)};
}

}  // namespace detail
VRAMKIT_NAMESPACE_END
