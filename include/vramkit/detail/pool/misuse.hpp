#pragma once

#include <vramkit/detail/placement/extent.hpp>

#include <cstdio>
#include <stdexcept>
#include <string>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

inline constexpr std::size_t max_alignment = 2_MiB;

constexpr bool is_valid_alignment(std::size_t alignment) {
  return is_power_of_two(alignment) && alignment <= max_alignment;
}

[[gnu::cold]] inline void check_request(std::size_t bytes, std::size_t alignment) {
  if (!is_valid_alignment(alignment)) {
    throw std::invalid_argument{"vramkit: bad alignment " + std::to_string(alignment) +
                                ": it must be a power of two, and at most 2 MiB"};
  }
  if (bytes > max_request_bytes) {
    throw std::length_error{"vramkit: size overflow: " + std::to_string(bytes) +
                            " bytes is more than any device has. Was a negative size converted?"};
  }
}

[[noreturn]] inline void refuse_unknown_block(const char* call) {
  throw std::invalid_argument{std::string{"vramkit: "} + call +
                              ": no live block of this pool starts at that address"};
}

/// `block` is the live block at that address, if there is one.
[[gnu::noinline, gnu::cold]] inline void report_bad_free(unsigned long long address,
                                                         std::size_t bytes,
                                                         const extent* block) noexcept {
  static_cast<void>(
      block == nullptr
          ? std::fprintf(stderr,
                         "vramkit: deallocate(0x%llx, %zu) ignored: no live block of this pool "
                         "starts there (a double free or a foreign pointer)\n",
                         address, bytes)
          : std::fprintf(stderr,
                         "vramkit: deallocate(0x%llx, %zu) ignored: wrong size, the block there "
                         "has %zu bytes\n",
                         address, bytes, static_cast<std::size_t>(block->requested_bytes)));
}

}  // namespace detail
VRAMKIT_NAMESPACE_END
