#pragma once

#include <vramkit/version.hpp>

#include <utility>
#include <vector>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

/// Keeps the order of the rest. Unlike `std::remove_if`, it leaves every item intact if `gone`
/// throws, and lets `gone` change them.
template <class Item, class Predicate>
void erase_where(std::vector<Item>& items, const Predicate& gone) {
  auto kept = items.begin();
  for (Item& next : items) {
    if (!gone(next)) {
      std::swap(*kept++, next);
    }
  }
  while (items.end() != kept) {
    items.pop_back();
  }
}

}  // namespace detail
VRAMKIT_NAMESPACE_END
