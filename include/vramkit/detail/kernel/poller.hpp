#pragma once

#include <vramkit/detail/invariant.hpp>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>
#include <utility>

VRAMKIT_NAMESPACE_BEGIN
namespace detail::kernel {

/// Owns a thread that calls `poll`, ever more seldom while it returns false. It cannot sleep for
/// good, because a running kernel has no way to wake it. Its lock guards the time and the flag.
class poller : immovable {
 public:
  explicit poller(std::function<bool()> poll) : poll_{std::move(poll)} {}

  ~poller() {
    {
      const std::lock_guard lock{mutex_};
      stopping_ = true;
    }
    wake_.notify_one();
    thread_.join();
  }

  /// Says that work is likely soon.
  void alert() {
    const clock::time_point now = clock::now();
    const std::lock_guard lock{mutex_};
    if (now - std::exchange(last_active_, now) > longest_nap) {
      wake_.notify_one();
    }
  }

 private:
  using clock = std::chrono::steady_clock;
  static constexpr clock::duration shortest_nap = std::chrono::microseconds{50};
  static constexpr clock::duration longest_nap = std::chrono::milliseconds{5};

  void run() {
    std::unique_lock lock{mutex_};
    while (!stopping_) {
      wake_.wait_for(lock,
                     std::clamp((clock::now() - last_active_) / 16, shortest_nap, longest_nap));
      lock.unlock();
      const bool worked = poll_();
      lock.lock();
      if (worked) {
        last_active_ = clock::now();
      }
    }
  }

  std::function<bool()> poll_;
  std::mutex mutex_;
  std::condition_variable wake_;
  clock::time_point last_active_ = clock::now();
  bool stopping_ = false;
  std::thread thread_{[this] { run(); }};
};

}  // namespace detail::kernel
VRAMKIT_NAMESPACE_END
