#pragma once

#include <vramkit/detail/ordering/stream_order.hpp>
#include <vramkit/detail/ordering/use_kind.hpp>

#include <atomic>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

/// Keeps memory that is no pool's block alive for the copies and fills that were queued on it.
class transfer_watcher {
 public:
  transfer_watcher() = default;
  transfer_watcher(const transfer_watcher&) = delete;
  transfer_watcher& operator=(const transfer_watcher&) = delete;
  virtual ~transfer_watcher() = default;

  /// Called before the work is queued, and throws to refuse it.
  virtual void admit_transfer(CUdeviceptr /*address*/, located_stream /*stream*/) const {}

  /// Called once the work is queued.
  virtual void note_transfer(CUdeviceptr address, located_stream stream,
                             use_kind kind) noexcept = 0;
};

struct pinned_watcher {
  static constexpr const char* process_key = "pinned_watcher";
  /// Null until the process first pins memory.
  std::atomic<transfer_watcher*> cache{nullptr};
};

}  // namespace detail
VRAMKIT_NAMESPACE_END
