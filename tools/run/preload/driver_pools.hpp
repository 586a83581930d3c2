#pragma once

#include "run/preload/lookup.hpp"

#include <vramkit/detail/driver/context.hpp>
#include <vramkit/detail/ledger/queried_lines.hpp>

#include <mutex>
#include <set>

namespace vramkit_run {

/// The memory that the driver keeps for `cudaMallocAsync` and for graphs, on one device. Owns the
/// list of the pools that the program has made there, under its own lock.
class driver_pools {
 public:
  explicit driver_pools(int device) : device_{device} {}

  /// 0 if the driver does not tell.
  static std::size_t reserved_bytes(CUmemoryPool pool) {
    return attribute(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT);
  }
  static std::size_t idle_bytes(CUmemoryPool pool) {
    return vramkit::detail::subtract_or_zero(reserved_bytes(pool),
                                             attribute(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT));
  }

  [[nodiscard]] std::size_t graph_bytes() const {
    const vramkit::detail::relaxed_capture_scope relaxed;
    std::size_t bytes = 0;
    vramkit::detail::query_graphs(device_, bytes);
    return bytes;
  }

  void add(CUmemoryPool pool) {
    const std::lock_guard lock{mutex_};
    made_.insert(pool);
  }
  void remove(CUmemoryPool pool) {
    const std::lock_guard lock{mutex_};
    made_.erase(pool);
  }

  [[nodiscard]] bool has(CUmemoryPool pool) {
    const std::lock_guard lock{mutex_};
    return made_.count(pool) != 0 || pool == default_pool();
  }

  /// Without the default pool, which the ledger asks about.
  [[nodiscard]] std::size_t made_pools_bytes() {
    const std::lock_guard lock{mutex_};
    std::size_t bytes = 0;
    for (CUmemoryPool pool : made_) {
      bytes += reserved_bytes(pool);
    }
    return bytes;
  }

  [[nodiscard]] std::size_t all_pools_bytes() {
    return made_pools_bytes() + reserved_bytes(default_pool());
  }

  /// Has the driver give back what it knows to be idle.
  void trim_pools() {
    static const driver_function trim_pool{"cuMemPoolTrimTo"};
    const std::lock_guard lock{mutex_};
    for (CUmemoryPool pool : made_) {
      trim_pool(pool, std::size_t{0});
    }
    if (CUmemoryPool pool = default_pool()) {
      trim_pool(pool, std::size_t{0});
    }
  }

  /// The same for graphs. Returns what was released.
  [[nodiscard]] std::size_t trim_graphs() const {
    static const driver_function trim{"cuDeviceGraphMemTrim"};
    const std::size_t before = graph_bytes();
    if (before != 0) {
      trim(device_);
    }
    return vramkit::detail::subtract_or_zero(before, graph_bytes());
  }

 private:
  /// The query would ruin a capture, even another thread's.
  static std::size_t attribute(CUmemoryPool pool, CUmemPool_attribute which) {
    const vramkit::detail::relaxed_capture_scope relaxed;
    std::size_t bytes = 0;
    vramkit::detail::cuda().async_pool_attribute(pool, which, &bytes);
    return bytes;
  }

  [[nodiscard]] CUmemoryPool default_pool() const {
    const vramkit::detail::relaxed_capture_scope relaxed;
    CUmemoryPool pool = nullptr;
    vramkit::detail::cuda().device_default_async_pool(&pool, device_);
    return pool;
  }

  int device_;
  std::mutex mutex_;
  std::set<CUmemoryPool> made_;
};

}  // namespace vramkit_run
