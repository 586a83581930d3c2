#pragma once

#include <vramkit/detail/pool/idle_clock.hpp>
#include <vramkit/detail/pool/pool_core.hpp>
#include <vramkit/detail/report/ledgers.hpp>

#include <algorithm>
#include <chrono>
#include <exception>
#include <memory>
#include <mutex>
#include <stdexcept>
#include <utility>
#include <vector>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

/// Owns a handle to each device's default pool, under its own lock.
struct default_pools {
  static constexpr const char* process_key = "default_pools";

  /// Null while there is none.
  std::shared_ptr<pool_core>& on(int device) { return by_device[static_cast<std::size_t>(device)]; }

  std::mutex mutex;
  std::vector<std::shared_ptr<pool_core>> by_device{static_cast<std::size_t>(device_count())};
};

/// For a pool that lost its last handle and still holds pages. Says whether it is worth another
/// look. One that holds nothing is let go.
[[gnu::cold]] inline bool tick_orphan(pool_core& core) noexcept {
  try {
    const bool for_graphs = core.stats().graph_bytes > 0;
    core.trim(SIZE_MAX, 0);
    if (core.budget().held_bytes() > 0) {
      return for_graphs;
    }
    core.let_itself_go();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the pages stay
  }
  return false;
}

/// Follows the end of a pool's last handle, so that a report in progress is never the one to wait.
/// Pages under a block that was never freed, or under unfinished work, are never taken away. Those
/// that no event covers are handed on, to the user's next wait for the whole context.
[[gnu::cold]] inline void close_pool(const std::shared_ptr<pool_core>& core) noexcept {
  core->keep_itself();
  if (core->context().in_forked_child()) {
    return;  // it is the parent's to destroy
  }
  const bool for_graphs = core->stats().graph_bytes > 0;
  if (core->budget().held_bytes() > 0) {
    insist([&] { core->synchronize(wait_scope::own_events); });
    insist([&] { core->trim(SIZE_MAX, 0); });
  }
  if (core->budget().held_bytes() == 0) {
    core->let_itself_go();
  } else if (for_graphs) {
    insist([&] {
      process_wide<idle_clock>().add(std::chrono::milliseconds{50},
                                     [core] { return tick_orphan(*core); });
    });
  }
}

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
  const auto closer = [kept = core](pool_core* /*same*/) mutable {
    close_pool(std::exchange(kept, {}));
  };
  std::shared_ptr<pool_core> handle{core.get(), closer};
  ledger.open_account(core);
  core->take_kept_pages();
  const auto idle_time = options.idle_time ? options.idle_time : environment_settings().idle_time;
  if (idle_time && core->source().virtual_memory) {
    release_when_idle(core, *idle_time);
  }
  return handle;
}

/// A handle to the device's default pool. `prefer_overlap` counts only if it has yet to be made.
inline std::shared_ptr<pool_core> open_default_pool(std::optional<int> device,
                                                    bool prefer_overlap) {
  const int ordinal = resolve_device(device);
  auto& all = process_wide<default_pools>();
  std::shared_ptr<pool_core> ended;  // closes after the unlock
  {
    const std::lock_guard lock{all.mutex};
    if (auto& known = all.on(ordinal)) {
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
  auto& slot = all.on(ordinal);
  return slot ? slot : slot = made;
}

}  // namespace detail
VRAMKIT_NAMESPACE_END
