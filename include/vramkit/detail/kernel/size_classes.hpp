#pragma once

#include <vramkit/detail/kernel/intrinsics.hpp>

VRAMKIT_NAMESPACE_BEGIN
namespace detail::kernel {

/// The unit that sizes trade. A chunk is free, or a slab of equal blocks, or part of a large block.
inline constexpr unsigned chunk_bytes = 64 * 1024;
inline constexpr unsigned block_alignment = 16;
inline constexpr unsigned largest_class_bytes = chunk_bytes / 2;
inline constexpr std::size_t largest_block_bytes = std::size_t{1} << 30U;

/// Every multiple of 16 up to 256, then eight sizes to each doubling. A class is a multiple of
/// every power of two that divides a size in it, so a block is aligned for any type that fills it.
inline constexpr unsigned classes_per_doubling = 8;
inline constexpr unsigned class_count = 9 * classes_per_doubling;

/// `bytes` is from 1 to `largest_class_bytes`.
VRAMKIT_ANYWHERE inline unsigned class_of(unsigned bytes) {
  const unsigned units = (bytes - 1) / block_alignment;
  const unsigned doublings = word_bits - leading_zeros(units / (2 * classes_per_doubling));
  return classes_per_doubling * doublings + (units >> doublings);
}

VRAMKIT_ANYWHERE constexpr unsigned class_bytes(unsigned size_class) {
  const unsigned octave = size_class / classes_per_doubling;
  const unsigned doublings = octave == 0 ? 0 : octave - 1;
  return (size_class - classes_per_doubling * doublings + 1) * block_alignment << doublings;
}

VRAMKIT_ANYWHERE constexpr unsigned blocks_per_slab(unsigned size_class) {
  return chunk_bytes / class_bytes(size_class);
}

static_assert(class_bytes(class_count - 1) == largest_class_bytes);

}  // namespace detail::kernel
VRAMKIT_NAMESPACE_END
