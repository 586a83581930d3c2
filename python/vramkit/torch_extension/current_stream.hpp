#pragma once

// PyTorch destroys its table of a thread's streams as the thread ends, and goes on reading from it.
// Its own allocator never asks at a free, but a tensor in a `thread_local` may be freed that late.

#include <c10/cuda/CUDAStream.h>

#include <cstdint>
#include <optional>

namespace vramkit_torch {

/// A thread that has only freed may have been ending since before its first free.
enum class thread_age : std::uint8_t { unknown, has_freed, has_allocated, ending };
inline thread_local thread_age age_of_thread = thread_age::unknown;

/// Comes after a look at the table, so that the watch is destroyed before it.
[[gnu::noinline]] inline void watch_thread(thread_age age) {
  struct end_of_thread {
    ~end_of_thread() { age_of_thread = thread_age::ending; }
  };
  thread_local const end_of_thread watch;
  age_of_thread = age;
}

/// Its id is then its handle.
inline bool is_external(c10::cuda::CUDAStream stream) {
  return stream.id() != 0 && stream.id() % 2 == 0;
}

/// From the lowest bit up, a pooled stream's id has a 1, its priority from 1, and its index.
inline bool always_exists(c10::cuda::CUDAStream stream) {
  const c10::StreamId id = stream.id();
  const c10::StreamId priority = id / 2 % 16;
  return id == 0 || (id % 2 == 1 && id < 1024 && priority >= 1 &&
                     priority <= c10::cuda::max_compile_time_stream_priorities);
}

/// Whatever the thread's age, it is where the tensor's kernels go.
inline cudaStream_t stream_for_allocation(c10::DeviceIndex device) {
  const c10::cuda::CUDAStream stream = c10::cuda::getCurrentCUDAStream(device);
  if (age_of_thread < thread_age::has_allocated) {
    watch_thread(thread_age::has_allocated);
  }
  return stream.stream();
}

inline std::optional<c10::cuda::CUDAStream> stream_for_free(c10::DeviceIndex device) {
  const thread_age age = age_of_thread;
  if (age == thread_age::ending) {
    return {};
  }
  const c10::cuda::CUDAStream stream = c10::cuda::getCurrentCUDAStream(device);
  if (age == thread_age::unknown) {
    watch_thread(thread_age::has_freed);
  }
  return age == thread_age::has_allocated || always_exists(stream) ? std::optional{stream}
                                                                   : std::nullopt;
}

}  // namespace vramkit_torch
