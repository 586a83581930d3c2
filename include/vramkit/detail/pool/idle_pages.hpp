#pragma once

#include <vramkit/detail/pages/mapped_range.hpp>
#include <vramkit/detail/pool/free_runs.hpp>

#include <algorithm>
#include <cstddef>
#include <vector>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

/// A page that lies wholly inside a free run.
struct idle_page {
  const page* idle;
  extent* first_of_run;
};

/// Takes a plain function, so that one compiled sort serves every order.
inline void sort_pages(std::vector<idle_page>& pages, bool (*before)(const page&, const page&)) {
  std::sort(pages.begin(), pages.end(),
            [before](idle_page a, idle_page b) { return before(*a.idle, *b.idle); });
}

inline bool by_address(const page& a, const page& b) noexcept { return a.address() < b.address(); }

/// In address order. No page is smaller than `unit`.
inline std::vector<idle_page> idle_pages(const page_set& pages, std::size_t unit,
                                         const std::vector<free_run>& runs) {
  std::vector<free_run> wide;
  for (const free_run& run : runs) {
    if (run.bytes() >= unit) {
      wide.push_back(run);
    }
  }
  std::sort(wide.begin(), wide.end(),
            [](const free_run& a, const free_run& b) { return a.begin < b.begin; });
  std::vector<idle_page> found;
  for (const free_run& run : wide) {
    for (auto at = pages.lower_bound(run.begin); at != pages.end() && at->second.end() <= run.end;
         ++at) {
      found.push_back({&at->second, run.first});
    }
  }
  return found;
}

/// Null unless the page is among `idle`, which is in address order.
inline const idle_page* find_idle(const std::vector<idle_page>& idle, const page* wanted) {
  if (wanted == nullptr) {
    return nullptr;
  }
  const auto at = std::partition_point(idle.begin(), idle.end(), [&](const idle_page& known) {
    return known.idle->address() < wanted->address();
  });
  return at != idle.end() && at->idle == wanted ? &*at : nullptr;
}

}  // namespace detail
VRAMKIT_NAMESPACE_END
