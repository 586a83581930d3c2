#pragma once

#include <vramkit/detail/process_wide.hpp>
#include <vramkit/detail/stable_list.hpp>
#include <vramkit/detail/std_function.hpp>

#include <pthread.h>
#include <unistd.h>

#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <mutex>
#include <system_error>
#include <utility>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

/// The one thread that gives idle pages back. It starts with the first pool that has an idle time,
/// and ends at exit, before the driver does.
class idle_clock {
 public:
  static constexpr const char* process_key = "idle_clock";
  using clock = std::chrono::steady_clock;

  /// Calls `tick` once every `period`, until it returns false. It must not throw.
  void add(clock::duration period, std::function<bool()> tick) {
    const std::lock_guard lock{mutex_};
    if (owner_ == 0) {
      if (std::atexit([] { process_wide<idle_clock>().stop(); }) != 0) {
        throw std::bad_alloc{};
      }
      start();
      owner_ = getpid();
    }
    timers_.emplace_back(clock::now() + period, period, std::move(tick));
    changed_.notify_one();
  }

 private:
  struct timer {
    clock::time_point due;
    clock::duration period;
    std::function<bool()> tick;
  };

  /// Not with `std::thread`, which is slow to compile.
  void start() {
    const auto enter = [](void* self) noexcept -> void* {
      static_cast<idle_clock*>(self)->run();
      return nullptr;
    };
    if (const int failure = pthread_create(&thread_, nullptr, enter, this)) {
      throw std::system_error{failure, std::generic_category(),
                              "vramkit: starting the idle thread"};
    }
  }

  timer* soonest() noexcept {
    timer* found = nullptr;
    for (timer& each : timers_) {
      found = found == nullptr || each.due < found->due ? &each : found;
    }
    return found;
  }

  void run() {
    std::unique_lock lock{mutex_};
    while (!stopping_) {
      timer* next = soonest();
      if (next == nullptr) {
        changed_.wait(lock);
      } else if (clock::now() < next->due) {
        changed_.wait_until(lock, next->due);
      } else {
        lock.unlock();
        const bool again = next->tick();
        lock.lock();
        next->due = clock::now() + next->period;
        if (!again) {
          timers_.erase(*next);
        }
      }
    }
  }

  void stop() {
    if (owner_ != getpid()) {
      return;  // a forked child has no such thread
    }
    if (const std::lock_guard lock{mutex_}; std::exchange(stopping_, true)) {
      return;
    }
    changed_.notify_one();
    pthread_join(thread_, nullptr);
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  stable_list<timer> timers_;
  pthread_t thread_{};
  pid_t owner_ = 0;
  bool stopping_ = false;
};

}  // namespace detail
VRAMKIT_NAMESPACE_END
