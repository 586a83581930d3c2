#pragma once

#include <vramkit/detail/bytes.hpp>
#include <vramkit/detail/driver/context.hpp>
#include <vramkit/detail/ledger/attribution.hpp>
#include <vramkit/detail/ledger/borrowed_context.hpp>
#include <vramkit/types/out_of_memory.hpp>
#include <vramkit/types/pool_stats.hpp>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

/// A pool, as the ledger sees it. Call these with none of the ledger's locks held.
class account {
 public:
  account() = default;
  account(const account&) = delete;
  account& operator=(const account&) = delete;
  virtual ~account() = default;

  [[nodiscard]] virtual const std::string& name() const noexcept = 0;
  [[nodiscard]] virtual pool_stats stats() const = 0;
  /// Returns idle pages worth about `bytes` to the driver, without waiting, and says how much.
  virtual std::size_t shed(std::size_t bytes) = 0;
};

/// How much more the process may take from a device, and what stops it there.
struct room {
  std::size_t bytes = 0;
  memory_bound bound = memory_bound::device_memory;
};

/// What the process holds on one device. Lives as long as the process.
class device_ledger {
 public:
  /// The most that is left free on a card: enough for the driver's support for `malloc`, `assert`
  /// and `printf` on the largest cards, the default heap, and some code.
  static constexpr std::size_t headroom_bytes = 192_MiB;

  explicit device_ledger(int device)
      : device_{device},
        integrated_{device_attribute(device, CU_DEVICE_ATTRIBUTE_INTEGRATED) != 0},
        books_{device, page_bytes_, growth_} {
    check(cuda().device_total_bytes(&total_bytes_, device), "reading the device's size");
    std::array<char, 256> name{};
    check(cuda().device_name(name.data(), name.size() - 1, device), "reading the device's name");
    name_ = name.data();
  }

  [[nodiscard]] int device() const noexcept { return device_; }
  [[nodiscard]] const std::string& device_name() const noexcept { return name_; }
  /// What a `fraction_of_total` is a fraction of.
  [[nodiscard]] std::size_t total_bytes() const noexcept { return total_bytes_; }

  /// Left free so that kernels can still load. What they need goes with the number of
  /// multiprocessors, so a small card does with less.
  [[nodiscard]] std::size_t headroom() const noexcept {
    return std::min(headroom_bytes, round_down(total_bytes_ / 32, 2_MiB));
  }

  [[nodiscard]] attribution& books() noexcept { return books_; }

  /// The calling thread's context if it is on this device, else the primary one. The first call
  /// books what the context holds, so do not hold `lock_growth`.
  CUcontext context() {
    if (CUcontext current = current_context_on(device_)) {
      books_.look();
      return current;
    }
    const std::lock_guard lock{retaining_};
    const bool exists = primary_context_exists(device_);
    if (primary_ == nullptr || !exists) {
      std::optional<process_rows> before;
      if (!exists) {
        before = books_.row().card().processes(process_list::compute).value;
      }
      check(cuda().primary_context_retain(&primary_, device_), "creating the device's context");
      const context_scope scope{primary_};
      books_.look(before);
    }
    return primary_;
  }

  /// Held from asking for `room_to_grow` until the pages are booked, so that two pools cannot both
  /// take the same room. The innermost of a pool's locks.
  [[nodiscard]] std::unique_lock<std::mutex> lock_growth() { return std::unique_lock{growth_}; }

  /// Needs a current context on this device.
  [[nodiscard]] room room_to_grow() const {
    // An integrated device's free memory leaves out the caches that the system would drop.
    return {integrated_ ? subtract_or_zero(total_bytes_, page_bytes_)
                        : subtract_or_zero(free_bytes(), headroom()),
            memory_bound::device_memory};
  }

  /// Needs a current context on this device.
  [[nodiscard]] static std::size_t free_bytes() {
    std::size_t free = 0;
    std::size_t total = 0;
    check(cuda().memory_info(&free, &total), "reading the device's free memory");
    return free;
  }

  void add_pages(std::size_t bytes) noexcept { page_bytes_ += bytes; }
  void remove_pages(std::size_t bytes) noexcept { page_bytes_ -= bytes; }
  [[nodiscard]] std::size_t page_bytes() const noexcept { return page_bytes_; }

  void open_account(const std::shared_ptr<account>& opened) {
    const std::lock_guard lock{mutex_};
    accounts_.erase(std::remove_if(accounts_.begin(), accounts_.end(),
                                   [](const auto& known) { return known.expired(); }),
                    accounts_.end());
    accounts_.emplace_back(opened);
  }

  [[nodiscard]] std::vector<std::shared_ptr<account>> accounts() const {
    std::vector<std::shared_ptr<account>> open;
    const std::lock_guard lock{mutex_};
    open.reserve(accounts_.size());
    for (const auto& known : accounts_) {
      if (auto alive = known.lock()) {
        open.push_back(std::move(alive));
      }
    }
    return open;
  }

 private:
  int device_;
  bool integrated_;
  std::string name_;
  std::size_t total_bytes_ = 0;
  std::atomic<std::size_t> page_bytes_{0};
  std::mutex growth_;
  attribution books_;
  std::mutex retaining_;
  CUcontext primary_ = nullptr;
  mutable std::mutex mutex_;
  std::vector<std::weak_ptr<account>> accounts_;
};

}  // namespace detail
VRAMKIT_NAMESPACE_END
