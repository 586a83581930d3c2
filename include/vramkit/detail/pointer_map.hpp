#pragma once

#include <vramkit/version.hpp>

#include <cstddef>
#include <cstdint>
#include <map>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

/// Leads from a number to an object that is kept elsewhere. Every `T` shares one type of map, since
/// each further one is slow to compile.
template <class T>
class pointer_map {
 public:
  [[nodiscard]] std::size_t size() const noexcept { return map_.size(); }

  /// Null if there is none.
  [[nodiscard]] T* find(std::uint64_t key) const noexcept {
    const auto known = map_.find(key);
    return known != map_.end() ? static_cast<T*>(known->second) : nullptr;
  }

  void set(std::uint64_t key, T& object) { map_[key] = &object; }
  void erase(std::uint64_t key) noexcept { map_.erase(key); }

 private:
  std::map<std::uint64_t, void*> map_;
};

}  // namespace detail
VRAMKIT_NAMESPACE_END
