#pragma once

#include <vramkit/detail/process_wide.hpp>

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <functional>
#include <list>
#include <mutex>
#include <thread>
#include <utility>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

/// The one thread that gives idle pages back. It starts with the first pool that has an idle time,
/// and ends at exit, before the driver does. Its own lock guards the timers, but not their ticks.
class idle_clock {
 public:
  static constexpr const char* process_key = "idle_clock";
  using clock = std::chrono::steady_clock;

  /// Calls `tick` once every `period`, until it returns false. It must not throw.
  [[gnu::cold]] void add(clock::duration period, std::function<bool()> tick) {
    const std::lock_guard lock{mutex_};
    if (owner_ == 0) {
      if (std::atexit([] { process_wide<idle_clock>().stop(); }) != 0) {
        throw std::bad_alloc{};
      }
      thread_ = std::thread{[this] { run(); }};
      owner_ = getpid();
    }
    timers_.push_back({clock::now() + period, period, std::move(tick)});
    changed_.notify_one();
  }

 private:
  struct timer {
    clock::time_point due;
    clock::duration period;
    std::function<bool()> tick;
  };

  [[gnu::cold]] void run() {
    std::unique_lock lock{mutex_};
    while (!stopping_) {
      const auto next =
          std::min_element(timers_.begin(), timers_.end(),
                           [](const timer& a, const timer& b) { return a.due < b.due; });
      if (next == timers_.end()) {
        changed_.wait(lock);
      } else if (clock::now() < next->due) {
        changed_.wait_until(lock, next->due);
      } else {
        lock.unlock();
        const bool again = next->tick();
        lock.lock();
        next->due = clock::now() + next->period;
        if (!again) {
          timers_.erase(next);
        }
      }
    }
  }

  [[gnu::cold]] void stop() {
    if (owner_ != getpid()) {
      return;  // a forked child has no such thread
    }
    if (const std::lock_guard lock{mutex_}; std::exchange(stopping_, true)) {
      return;
    }
    changed_.notify_one();
    thread_.join();
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::list<timer> timers_;
  std::thread thread_;
  pid_t owner_ = 0;
  bool stopping_ = false;
};

}  // namespace detail
VRAMKIT_NAMESPACE_END
