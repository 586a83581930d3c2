#pragma once

#include <vramkit/detail/buffer/untyped_range.hpp>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

void fill_all(const untyped_range& destination, const void* value, const transfer_mode& mode);

}  // namespace detail
VRAMKIT_NAMESPACE_END

#if VRAMKIT_HAS_DEFINITIONS
#include <vramkit/detail/buffer/bounds.hpp>
#include <vramkit/detail/buffer/transfer.hpp>

#include <cstddef>
#include <cstring>
#include <stdexcept>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

/// The shortest of 1, 2 and 4 bytes that the value is a repetition of, else its whole size.
inline std::size_t repeat_period(const std::byte* value, std::size_t bytes) noexcept {
  for (std::size_t period = 1; period <= 4 && bytes % period == 0; period *= 2) {
    if (std::memcmp(value, value + period, bytes - period) == 0) {
      return period;
    }
  }
  return bytes;
}

/// Writes `count` times the `word_bytes` (1, 2 or 4) at `word`. `to` is aligned to that.
inline void enqueue_memset(CUdeviceptr to, const std::byte* word, std::size_t word_bytes,
                           std::size_t count, CUstream stream) {
  unsigned value = 0;  // CUDA's hosts are little-endian
  std::memcpy(&value, word, word_bytes);
  if (word_bytes == 4) {
    check(cuda().fill_32_async(to, value, count, stream), "filling");
  } else if (word_bytes == 2) {
    check(cuda().fill_16_async(to, static_cast<unsigned short>(value), count, stream), "filling");
  } else {
    check(cuda().fill_8_async(to, static_cast<unsigned char>(value), count, stream), "filling");
  }
}

inline void enqueue_fill(CUdeviceptr to, std::size_t bytes, const std::byte* pattern,
                         std::size_t period, CUstream stream) {
  std::size_t word = 4;
  while (to % word != 0 || period % word != 0) {
    word /= 2;
  }
  if (word == period) {
    enqueue_memset(to, pattern, word, bytes / word, stream);
    return;
  }
  // The first period goes in as memsets, one per run of equal words. Their values travel with the
  // call, whereas a copy from the host, or a graph of it, could read the pattern after it is gone.
  for (std::size_t start = 0, end = word; start < period; start = end, end += word) {
    while (end < period && std::memcmp(pattern + start, pattern + end, word) == 0) {
      end += word;
    }
    enqueue_memset(to + start, pattern + start, word, (end - start) / word, stream);
  }
  for (std::size_t done = period; done < bytes; done *= 2) {
    enqueue_copy(to, to + done, done < bytes - done ? done : bytes - done, stream);
  }
}

VRAMKIT_DEFINITION void fill_all(const untyped_range& destination, const void* value,
                                 const transfer_mode& mode) {
  const std::size_t bytes = checked_bytes(destination.count, destination.element_bytes);
  if (bytes == 0) {
    return;
  }
  if (destination.address == 0) {
    throw std::invalid_argument{"vramkit: a fill's destination is a null pointer"};
  }
  const auto* pattern = static_cast<const std::byte*>(value);
  const std::size_t period = repeat_period(pattern, destination.element_bytes);
  transfer{"a fill", mode, destination}.run(
      [&](CUstream stream) { enqueue_fill(destination.address, bytes, pattern, period, stream); });
}

}  // namespace detail
VRAMKIT_NAMESPACE_END
#endif
