#pragma once

#include <chrono>

namespace vramkit_bench {

using instant = std::chrono::steady_clock::time_point;

inline instant now() { return std::chrono::steady_clock::now(); }

inline instant in_seconds(double seconds) {
  return now() +
         std::chrono::duration_cast<instant::duration>(std::chrono::duration<double>{seconds});
}

inline double nanoseconds_since(instant start) {
  return std::chrono::duration<double, std::nano>{now() - start}.count();
}

}  // namespace vramkit_bench
