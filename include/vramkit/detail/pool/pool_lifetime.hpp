#pragma once

#include <vramkit/detail/pool/idle_clock.hpp>
#include <vramkit/detail/pool/pool_core.hpp>
#include <vramkit/detail/report/ledgers.hpp>

#include <algorithm>
#include <chrono>
#include <exception>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <new>
#include <stdexcept>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

/// Owns the pools that no user's handle does, under its own lock.
struct process_pools {
  static constexpr const char* process_key = "pools";

  std::mutex mutex;
  std::map<int, std::shared_ptr<pool_core>> defaults;  // by device; null while there is none
  /// Pools that lost their last handle and still hold pages.
  std::list<std::shared_ptr<pool_core>> orphans;
};

/// Says whether an orphan is worth another look. One that holds nothing is let go.
[[gnu::cold]] inline bool tick_orphan(pool_core& core) noexcept {
  try {
    const bool for_graphs = core.stats().graph_bytes > 0;
    core.trim(SIZE_MAX, 0);
    if (core.budget().held_bytes() > 0) {
      return for_graphs;
    }
    auto& all = process_wide<process_pools>();
    const std::lock_guard lock{all.mutex};
    all.orphans.remove_if([&](const auto& known) { return known.get() == &core; });
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the pages stay
  }
  return false;
}

/// Closes a pool. Shared by its handles alone, so that a report in progress never ends up doing so.
class pool_lifetime {
 public:
  explicit pool_lifetime(const std::shared_ptr<pool_core>& core) : core_{core} {}
  pool_lifetime(const pool_lifetime&) = delete;
  pool_lifetime& operator=(const pool_lifetime&) = delete;

  /// Pages under a block that was never freed, or under unfinished work, are never taken away.
  [[gnu::cold]] ~pool_lifetime() {
    const std::shared_ptr<pool_core> core = core_.front();
    if (core->context().in_forked_child()) {
      // NOLINTNEXTLINE(clang-analyzer-cplusplus.NewDeleteLeaks): it is the parent's to destroy
      static_cast<void>(new (std::nothrow) auto(core));
      return;
    }
    const bool for_graphs = core->stats().graph_bytes > 0;
    insist([&] {
      if (core->budget().held_bytes() > 0) {
        core->synchronize_and_trim(0);
      }
      if (for_graphs && core->budget().held_bytes() > 0) {
        process_wide<idle_clock>().add(std::chrono::milliseconds{50},
                                       [core] { return tick_orphan(*core); });
      }
    });
    const std::lock_guard lock{all_->mutex};
    if (core->budget().held_bytes() > 0) {
      all_->orphans.splice(all_->orphans.end(), core_);
    }
  }

 private:
  process_pools* all_ = &process_wide<process_pools>();
  std::list<std::shared_ptr<pool_core>> core_;  // of one, to move without allocating
};

[[gnu::cold]] inline void release_when_idle(const std::shared_ptr<pool_core>& core,
                                            std::chrono::milliseconds idle_time) {
  constexpr std::chrono::milliseconds shortest{arena::ticks_per_idle_time};
  constexpr std::chrono::milliseconds longest = std::chrono::hours{24 * 365};
  const auto tick = [known = std::weak_ptr{core}] {
    const std::shared_ptr<pool_core> alive = known.lock();
    try {
      if (alive) {
        alive->notice_reset();
        alive->tick_idle_time();
      }
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the next call meets it
    }
    return alive != nullptr;
  };
  process_wide<idle_clock>().add(
      std::clamp(idle_time, shortest, longest) / arena::ticks_per_idle_time, tick);
}

/// The result and its copies are the pool's handles.
[[gnu::cold]] inline std::shared_ptr<pool_core> open_pool(const pool_options& options) {
  device_ledger& ledger = ledger_of(options.device);
  const auto core = std::make_shared<pool_core>(options, ledger);
  if (const auto limit = core->budget().limit(); limit && core->kept_bytes() > *limit) {
    throw std::invalid_argument{"vramkit: kept_bytes (" + format_bytes(core->kept_bytes()) +
                                " in whole pages) is above the pool's limit of " +
                                format_bytes(*limit)};
  }
  if (options.idle_time && options.idle_time->count() < 0) {
    throw std::invalid_argument{"vramkit: idle_time cannot be negative"};
  }
  if (options.idle_time && options.backend == pool_backend::segments) {
    throw std::invalid_argument{
        "vramkit: idle_time needs virtual memory, since freeing a segment waits for the device"};
  }
  const auto lifetime = std::make_shared<pool_lifetime>(core);
  ledger.open_account(core);
  core->take_kept_pages();
  const auto idle_time = options.idle_time ? options.idle_time : environment_settings().idle_time;
  if (idle_time && core->source().virtual_memory) {
    release_when_idle(core, *idle_time);
  }
  return {lifetime, core.get()};
}

/// A handle to the device's default pool. `prefer_overlap` counts only if it has yet to be made.
inline std::shared_ptr<pool_core> open_default_pool(std::optional<int> device,
                                                    bool prefer_overlap) {
  const int ordinal = resolve_device(device);
  auto& all = process_wide<process_pools>();
  std::shared_ptr<pool_core> ended;  // closes after the unlock
  {
    const std::lock_guard lock{all.mutex};
    if (auto& known = all.defaults[ordinal]) {
      if (known->context().is_alive()) {
        return known;
      }
      ended.swap(known);
    }
  }
  pool_options options;
  options.device = ordinal;
  options.prefer_overlap = prefer_overlap;
  options.name = "default";
  const auto made = open_pool(options);  // a thread that loses the race drops its own
  const std::lock_guard lock{all.mutex};
  auto& slot = all.defaults[ordinal];
  return slot ? slot : slot = made;
}

}  // namespace detail
VRAMKIT_NAMESPACE_END
