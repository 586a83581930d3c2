#pragma once

#include "harness/check_runtime.hpp"
#include "harness/clock.hpp"
#include "harness/rig.hpp"
#include "harness/suite.hpp"

#include <vramkit/pool.hpp>

#include <cuda_runtime_api.h>

#include <chrono>
#include <future>

namespace vramkit_bench {

/// Pairs of 4 KiB whose block is also declared on a stream that stays busy, so that all stay
/// pending. Timed over the first 5,000, and over 5,000 more once 30,000 are pending.
inline figures time_declared_pairs() {
  constexpr std::size_t bytes = 4096;
  const auto streams = shared_streams(2);
  const auto pool = vramkit::pool::create();
  const auto time_pairs = [&](int count) {
    const instant start = now();
    for (int i = 0; i < count; ++i) {
      void* block = pool.allocate(streams[0], bytes);
      pool.declare_use(streams[1], block);
      pool.deallocate(streams[0], block, bytes);
    }
    return nanoseconds_since(start) / count;
  };
  std::promise<void> done;
  std::future<void> gate = done.get_future();
  const auto wait_at_gate = [](void* known) {
    static_cast<std::future<void>*>(known)->wait_for(std::chrono::seconds{3});
  };
  check_runtime(cudaLaunchHostFunc(streams[1], wait_at_gate, &gate));
  figures result{{"first_ns_per_pair", time_pairs(5'000)}};
  time_pairs(25'000);
  result["ns_per_pair"] = time_pairs(5'000);
  result["stopped"] = cudaStreamQuery(streams[1]) == cudaErrorNotReady ? 0 : 1;
  done.set_value();
  synchronize_device();
  return result;
}

}  // namespace vramkit_bench
