#pragma once

#include <vramkit/version.hpp>

#include <sched.h>
#include <unistd.h>

#include <atomic>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

/// One atomic exchange a use, where `std::mutex` takes two: a tenth of an allocation's time.
class spin_lock {
 public:
  bool try_lock() noexcept { return !locked_.exchange(true, std::memory_order_acquire); }

  void lock() noexcept {
    if (!try_lock()) {
      wait();
    }
  }

  void unlock() noexcept { locked_.store(false, std::memory_order_release); }

  /// By any thread.
  [[nodiscard]] bool is_locked() const noexcept { return locked_.load(std::memory_order_relaxed); }

 private:
  [[gnu::noinline]] void wait() noexcept {
    for (unsigned tries = 0; locked_.load(std::memory_order_relaxed) || !try_lock(); ++tries) {
      if (tries > 600) {  // the holder is in the driver
        usleep(20);
      } else if (tries > 500) {
        sched_yield();
      }
    }
  }

  std::atomic<bool> locked_{false};
};

}  // namespace detail
VRAMKIT_NAMESPACE_END
