#pragma once

#include <vramkit/version.hpp>

#include <cstddef>
#include <cstdint>
#include <stdexcept>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

constexpr std::size_t scaled_size(unsigned long long count, unsigned shift) {
  if (count > (SIZE_MAX >> shift)) {
    throw std::length_error("vramkit: size overflow: the literal does not fit in size_t");
  }
  return count << shift;
}

}  // namespace detail

inline namespace literals {

constexpr std::size_t operator""_KiB(unsigned long long n) { return detail::scaled_size(n, 10); }
constexpr std::size_t operator""_MiB(unsigned long long n) { return detail::scaled_size(n, 20); }
constexpr std::size_t operator""_GiB(unsigned long long n) { return detail::scaled_size(n, 30); }

}  // namespace literals
VRAMKIT_NAMESPACE_END
