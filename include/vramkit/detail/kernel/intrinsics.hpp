#pragma once

// What the heap's logic needs of a processor. With a host version of each, the same logic trims a
// copy of the records and runs in tests that have no GPU.

#include <vramkit/detail/device_code.hpp>

#ifndef __CUDACC_RTC__
#include <chrono>
#include <functional>
#include <thread>
#endif

// Calls keep kernels small. With -rdc, though, a called function cannot be held to its kernel's
// launch bounds, and takes twice the registers.
#ifdef __CUDACC_RDC__
#define VRAMKIT_HEAP_ENTRY __host__ __device__ __forceinline__
#elif defined(__CUDACC_RTC__)
#define VRAMKIT_HEAP_ENTRY __noinline__ VRAMKIT_ANYWHERE inline
#else
#define VRAMKIT_HEAP_ENTRY [[gnu::noinline]] VRAMKIT_ANYWHERE inline
#endif

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 700
#error "vramkit's kernel allocator needs compute capability 7.0 or later"
#endif

VRAMKIT_NAMESPACE_BEGIN
namespace detail::kernel {

using word = std::uint64_t;
inline constexpr unsigned word_bits = 64;

template <class T>
VRAMKIT_ANYWHERE constexpr T lesser(T a, T b) {
  return b < a ? b : a;
}

VRAMKIT_ANYWHERE constexpr unsigned divide_up(unsigned n, unsigned unit) {
  return (n + unit - 1) / unit;
}

VRAMKIT_ANYWHERE constexpr word bit(unsigned index) { return word{1} << index; }

VRAMKIT_ANYWHERE constexpr word low_bits(unsigned count) {
  return count >= word_bits ? ~word{0} : bit(count) - 1;
}

VRAMKIT_ANYWHERE inline unsigned count_ones(word bits) {
#ifdef __CUDA_ARCH__
  return static_cast<unsigned>(__popcll(bits));
#else
  return static_cast<unsigned>(__builtin_popcountll(bits));
#endif
}

VRAMKIT_ANYWHERE inline unsigned leading_zeros(word bits) {
#ifdef __CUDA_ARCH__
  return static_cast<unsigned>(__clzll(static_cast<long long>(bits)));
#else
  return bits == 0 ? word_bits : static_cast<unsigned>(__builtin_clzll(bits));
#endif
}

VRAMKIT_ANYWHERE inline unsigned trailing_zeros(word bits) {
  return count_ones(~bits & (bits - 1));
}

/// The position of the set bit that has `rank` others below it.
VRAMKIT_ANYWHERE inline unsigned nth_one(word bits, unsigned rank) {
  if (rank == 0) {
    return trailing_zeros(bits);
  }
  unsigned position = 0;
  for (unsigned width = word_bits / 2; width > 0; width /= 2) {
    const unsigned below = count_ones((bits >> position) & low_bits(width));
    if (rank >= below) {
      rank -= below;
      position += width;
    }
  }
  return position;
}

VRAMKIT_ANYWHERE inline word now_ns() {
#ifdef __CUDA_ARCH__
  word time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
#else
  const std::chrono::nanoseconds time = std::chrono::steady_clock::now().time_since_epoch();
  return static_cast<word>(time.count());
#endif
}

/// Sleeps between looks at something that another thread will change, longer each time.
VRAMKIT_ANYWHERE inline void pause(unsigned looks) {
  const unsigned ns = 100 + 50 * lesser(looks, 200U);
#ifdef __CUDA_ARCH__
  __nanosleep(ns);
#else
  std::this_thread::sleep_for(std::chrono::nanoseconds{ns});
#endif
}

/// The multiprocessor's number. It can change at any time, so it only serves to spread load.
VRAMKIT_ANYWHERE inline unsigned processor() {
#ifdef __CUDA_ARCH__
  unsigned id;
  asm volatile("mov.u32 %0, %%smid;" : "=r"(id));
  return id;
#else
  return static_cast<unsigned>(std::hash<std::thread::id>{}(std::this_thread::get_id()));
#endif
}

/// Spreads load too, and stays the same for a thread.
VRAMKIT_ANYWHERE inline unsigned thread_block() {
#ifdef __CUDA_ARCH__
  unsigned id;  // volatile, so that it is read again and not kept in a register
  asm volatile("mov.u32 %0, %%ctaid.x;" : "=r"(id));
  return id;
#else
  return processor();
#endif
}

/// Cheap random choices, which send competing threads to different words.
class dice {
 public:
  VRAMKIT_ANYWHERE dice() {
#ifdef __CUDA_ARCH__
    asm volatile("mov.u32 %0, %%clock;" : "=r"(state_));
    state_ += (processor() * 1024 + threadIdx.x) * 0x9E3779B9U;
#else
    state_ = static_cast<unsigned>(now_ns()) + processor();
#endif
  }

  VRAMKIT_ANYWHERE unsigned below(unsigned bound) {
    state_ = (state_ ^ (state_ >> 15U)) * 0x2C1B3C6DU + 1;
    return static_cast<unsigned>((word{state_} * bound) >> 32U);
  }

 private:
  unsigned state_ = 0;
};

}  // namespace detail::kernel
VRAMKIT_NAMESPACE_END
