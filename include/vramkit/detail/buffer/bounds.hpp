#pragma once

#include <vramkit/detail/bytes.hpp>

#include <cstddef>
#include <stdexcept>
#include <string>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

inline std::size_t checked_bytes(std::size_t count, std::size_t element_bytes) {
  if (count > max_request_bytes / element_bytes) {
    throw std::length_error{"vramkit: size overflow: " + std::to_string(count) + " elements of " +
                            format_bytes(element_bytes) +
                            " exceed any address space. Was the count negative?"};
  }
  return count * element_bytes;
}

[[noreturn]] inline void throw_out_of_range(std::size_t offset, std::size_t count,
                                            std::size_t size) {
  throw std::out_of_range{"vramkit: out of range: " + std::to_string(count) +
                          " element(s) from index " + std::to_string(offset) + ", in a range of " +
                          std::to_string(size)};
}

}  // namespace detail
VRAMKIT_NAMESPACE_END
