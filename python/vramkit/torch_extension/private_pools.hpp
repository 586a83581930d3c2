#pragma once

#include <vramkit/interop/c_api.h>

#include <c10/cuda/CUDACachingAllocator.h>

#include <algorithm>
#include <atomic>
#include <functional>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

namespace vramkit_torch {

/// Knows which requests a graph's capture or a `MemPool` has claimed, under its lock. PyTorch says
/// so before a capture begins, and does not tell the two apart.
class private_pools {
 public:
  using filter = std::function<bool(cudaStream_t)>;

  void open(c10::DeviceIndex device, c10::MempoolId_t pool, filter claims) {
    const std::lock_guard lock{mutex_};
    open_.push_back({device, pool, std::move(claims)});
    any_ = true;
    vramkit_torch_begin_capture();
  }

  void close(c10::DeviceIndex device, c10::MempoolId_t pool) {
    const std::lock_guard lock{mutex_};
    const auto found = std::find_if(open_.begin(), open_.end(), [&](const entry& known) {
      return known.device == device && known.pool == pool;
    });
    if (found != open_.end()) {
      open_.erase(found);
      any_ = !open_.empty();
      vramkit_torch_end_capture();
    }
  }

  [[nodiscard]] bool any_is_open() const noexcept { return any_; }

  /// The latest to be opened comes first, as in the native allocator.
  [[nodiscard]] std::optional<c10::MempoolId_t> claimant(c10::DeviceIndex device,
                                                         cudaStream_t stream) const {
    if (!any_) {
      return {};
    }
    const std::lock_guard lock{mutex_};
    const auto found = std::find_if(open_.rbegin(), open_.rend(), [&](const entry& known) {
      return known.device == device && known.claims(stream);
    });
    return found != open_.rend() ? std::optional{found->pool} : std::nullopt;
  }

 private:
  struct entry {
    c10::DeviceIndex device;
    c10::MempoolId_t pool;
    filter claims;
  };

  mutable std::mutex mutex_;
  std::vector<entry> open_;
  std::atomic<bool> any_{false};
};

}  // namespace vramkit_torch
