#pragma once

#include "run/preload/block_rounding.hpp"
#include "run/preload/call_sites.hpp"
#include "run/preload/driver_pools.hpp"
#include "run/preload/membership.hpp"

#include <algorithm>
#include <array>
#include <cstdint>
#include <map>
#include <mutex>
#include <numeric>
#include <optional>

namespace vramkit_run {

/// NVML takes up to a millisecond to give a row, and CUDA microseconds to say what is free on the
/// card. If that has moved by just what was expected, with no other call under way, the row can be
/// `inferred` to have done the same. A neighbour's opposite move could hide a change that was not
/// expected, until the next time that the row is `measured`.
enum class row_source : std::uint8_t { measured, inferred };

/// Reads this process's row on one card around the program's calls, and says which kind each change
/// is. Its lock is never held across a call of the program's, which may wait for a kernel that
/// waits for another thread. So where calls overlap, the last to end accounts for them all.
class row_watch {
 public:
  row_watch(vramkit::detail::device_ledger& ledger, membership& member, call_sites& sites,
            driver_pools& pools)
      : ledger_{&ledger}, member_{&member}, sites_{&sites}, pools_{&pools} {}

  /// Whatever has changed since the last call is put down to nobody.
  void refresh(row_source source = row_source::measured) {
    const std::lock_guard lock{mutex_};
    account_for(calls_ == 0 ? std::optional{cause{}} : std::nullopt, source, 0);
  }

  void enter(memory_kind kind) {
    const std::lock_guard lock{mutex_};
    ++calls_;
    allocation_calls_ += kind == memory_kind::allocations ? 1 : 0;
  }

  /// A launch gives the kind `heap`, though it may turn out to have loaded code.
  void leave(memory_kind kind, row_change known, bool may_have_moved, row_source source) {
    const std::lock_guard lock{mutex_};
    VRAMKIT_ASSERT(calls_ > 0, "only a call that was entered is left");
    const bool is_last = --calls_ == 0;
    allocation_calls_ -= kind == memory_kind::allocations ? 1 : 0;
    rounding_.add(known);
    if (may_have_moved && (kind != memory_kind::allocations || !suspect_)) {
      suspect_ = cause{kind};
      if (!is_last) {
        site_of(*suspect_);  // no other thread could find it
      }
    }
    if (!is_last && may_have_moved) {
      account_for(std::nullopt, source, known.bytes);
    } else if (is_last && (suspect_ || provisional_bytes_ != 0)) {
      account_for(std::exchange(suspect_, std::nullopt).value_or(cause{}), source, known.bytes);
    }
  }

  /// The driver takes no new size for a heap that is there.
  void heap_is_not_taken() {
    const std::lock_guard lock{mutex_};
    has_heap_ = false;
  }

  /// A wait is when the driver's pools give memory back.
  void notice_released_pools() {
    std::unique_lock lock{mutex_};
    const std::ptrdiff_t known = totals_.of(memory_kind::async_pool);
    lock.unlock();
    if (known != 0 && static_cast<std::ptrdiff_t>(pools_->all_pools_bytes()) < known) {
      refresh();
    }
  }

  void forget_context(CUcontext context) {
    const std::lock_guard lock{mutex_};
    if (stacks_.erase(context) != 0 && stacks_.empty()) {
      has_lost_contexts_ = true;
      has_heap_ = false;
      member_->own_seat().promised_bytes = 0;
    }
  }

 private:
  static constexpr std::array kept_by_driver{memory_kind::async_pool, memory_kind::graph_memory};

  struct cause {
    memory_kind kind = memory_kind::unattributed;
    std::optional<site_id> site = std::nullopt;
  };

  struct reading {
    std::size_t row = 0;
    bool is_nvmls = false;
    by_kind<std::optional<std::size_t>> queried{};
    std::size_t heap_limit = SIZE_MAX;
    /// On the card, just before. Empty if nothing may be inferred from this reading.
    std::optional<std::size_t> free_bytes;
  };

  const reading& read(row_source source, std::ptrdiff_t known_bytes) {
    using namespace vramkit::detail;
    const std::optional<std::size_t> free_before = std::exchange(latest_.free_bytes, std::nullopt);
    const borrowed_context context{ledger_->device()};
    if (context.get() == nullptr) {
      reading now;
      const auto row = ledger_->lines().row().bytes().value;
      now.row = row.value_or(ledger_->page_bytes());
      now.is_nvmls = row || now.row == 0;
      return latest_ = now;
    }
    const context_scope scope{context.get()};
    const relaxed_capture_scope relaxed;
    std::size_t free = 0;
    std::size_t total = 0;
    const bool knows_free = calls_ == 0 && cuda().memory_info(&free, &total) == CUDA_SUCCESS;
    const auto rise = static_cast<std::size_t>(known_bytes);
    if (source == row_source::inferred && knows_free && free_before == free + rise) {
      latest_.row += rise;
    } else {
      latest_ = measure_steadily(context.get());
    }
    latest_.free_bytes = knows_free && latest_.is_nvmls ? std::optional{free} : std::nullopt;
    return latest_;
  }

  /// Another thread's wait or trim can release memory between two figures of one reading.
  reading measure_steadily(CUcontext current) {
    const auto kept_bytes = [&] { return pools_->all_pools_bytes() + pools_->graph_bytes(); };
    const bool may_shrink = std::any_of(kept_by_driver.begin(), kept_by_driver.end(),
                                        [&](memory_kind kind) { return totals_.of(kind) != 0; });
    for (int tries_left = may_shrink ? 3 : 0;; --tries_left) {
      const std::size_t before = tries_left != 0 ? kept_bytes() : 0;
      const reading now = measure(current);
      if (tries_left == 0 || kept_bytes() >= before) {
        return now;
      }
    }
  }

  reading measure(CUcontext current) {
    reading now;
    ledger_->lines().look();
    const vramkit::memory_report lines = ledger_->lines().read();
    const std::size_t made_pools = pools_->made_pools_bytes();
    now.is_nvmls = lines.process_bytes.has_value();
    now.row = ledger_->lines().limited_bytes(lines) + (now.is_nvmls ? 0 : made_pools);
    member_->own_seat().nvml_pid = now.is_nvmls ? ledger_->lines().row().compute_pid() : 0;
    std::size_t& stacks = stacks_[current];
    stacks = lines.stack_bytes.value_or(stacks);
    if (lines.async_pool_bytes) {
      now.queried.of(memory_kind::async_pool) = *lines.async_pool_bytes + made_pools;
    }
    now.queried.of(memory_kind::graph_memory) = lines.graph_node_bytes;
    vramkit::detail::cuda().context_get_limit(&now.heap_limit, CU_LIMIT_MALLOC_HEAP_SIZE);
    return now;
  }

  /// With no `blamed`, some call is under way, and only what is certain gets a kind for good.
  void account_for(std::optional<cause> blamed, row_source source, std::ptrdiff_t known_bytes) {
    member_->notice_ended_processes();
    reading now = read(source, known_bytes);
    member_->own_seat().row_bytes = now.row;
    by_kind<std::ptrdiff_t> changes{};
    std::ptrdiff_t& allocated = changes.of(memory_kind::allocations);
    allocated = known_bytes - std::exchange(provisional_bytes_, 0);
    if (blamed) {
      find_changes(now, *blamed, changes);
    } else if (allocation_calls_ != 0) {
      find_releases(now, changes);
      provisional_bytes_ = static_cast<std::ptrdiff_t>(now.row) -
                           std::accumulate(totals_.begin(), totals_.end(), std::ptrdiff_t{0}) -
                           std::accumulate(changes.begin(), changes.end(), std::ptrdiff_t{0});
      allocated += provisional_bytes_;
    }

    note next = note::of(note_type::changed);
    next.body.row = now.row;
    next.row_is_nvmls = now.is_nvmls;
    for (std::size_t index = 0; index < memory_kinds; ++index) {
      next.kind = static_cast<memory_kind>(index);
      next.body.bytes = changes.at(index);
      if (next.body.bytes != 0 ||
          (next.kind == memory_kind::unattributed && told_row_ != now.row)) {
        next.body.site = blamed && has_callers(next.kind) ? site_of(*blamed) : unknown_site;
        member_->post(next);
        totals_.at(index) += next.body.bytes;
        told_row_ = now.row;
      }
    }
  }

  /// Unlike growth, they need no caller.
  void find_releases(const reading& now, by_kind<std::ptrdiff_t>& changes) const {
    for (const memory_kind kind : kept_by_driver) {
      if (const auto& bytes = now.queried.of(kind)) {
        changes.of(kind) =
            std::min(static_cast<std::ptrdiff_t>(*bytes) - totals_.of(kind), std::ptrdiff_t{0});
      }
    }
  }

  void find_changes(reading& now, cause blamed, by_kind<std::ptrdiff_t>& changes) {
    if (std::exchange(has_lost_contexts_, false)) {
      for (const auto kind :
           {memory_kind::context, memory_kind::heap, memory_kind::code, memory_kind::streams,
            memory_kind::async_pool, memory_kind::graph_memory, memory_kind::unattributed}) {
        now.queried.of(kind) = now.queried.of(kind).value_or(0);
      }
      blamed.kind = memory_kind::allocations;
    }
    now.queried.of(memory_kind::stacks) =
        std::accumulate(stacks_.begin(), stacks_.end(), std::size_t{0},
                        [](std::size_t sum, const auto& next) { return sum + next.second; });
    auto rest = static_cast<std::ptrdiff_t>(now.row);
    for (std::size_t index = 0; index < memory_kinds; ++index) {
      if (const auto& bytes = now.queried.at(index)) {
        changes.at(index) = static_cast<std::ptrdiff_t>(*bytes) - totals_.at(index);
      }
      rest -= totals_.at(index) + changes.at(index);
    }
    if (blamed.kind == memory_kind::heap) {
      if (!has_heap_ && rest > 0 && is_heap(static_cast<std::size_t>(rest), now.heap_limit)) {
        has_heap_ = true;
        member_->own_seat().promised_bytes = 0;
      } else {
        blamed.kind = memory_kind::code;
      }
    }
    if (blamed.kind != memory_kind::unattributed) {
      const auto total_of = [&](memory_kind kind) { return totals_.of(kind) + changes.of(kind); };
      const std::ptrdiff_t rounding =
          rounding_.take_share(rest, total_of(memory_kind::allocations), total_of(blamed.kind));
      changes.of(memory_kind::allocations) += rounding;
      rest -= rounding;
    }
    changes.of(blamed.kind) += rest;
  }

  /// No call says that it has taken the heap. A launch's rise is it if it is large enough, and
  /// more code has come than the support for `printf` or `assert` would explain.
  [[nodiscard]] bool is_heap(std::size_t rise, std::size_t heap_limit) const {
    std::size_t support = vramkit::detail::heap_support_bytes_per_thread;
    vramkit::detail::multiply_stacks(ledger_->device(), support);
    const auto code =
        static_cast<std::size_t>(std::max(totals_.of(memory_kind::code), std::ptrdiff_t{0}));
    return rise >= heap_limit &&
           (heap_limit > support || code + rise >= heap_limit + (support * 3 / 4));
  }

  /// The others' callers are those of their blocks.
  static bool has_callers(memory_kind kind) {
    return kind != memory_kind::allocations && kind != memory_kind::async_pool &&
           kind != memory_kind::unattributed;
  }

  site_id site_of(cause& blamed) {
    if (!blamed.site) {
      const site_id fixed = blamed.kind == memory_kind::context ? context_site : unknown_site;
      blamed.site = fixed == unknown_site && has_callers(blamed.kind) ? sites_->here() : fixed;
    }
    return *blamed.site;
  }

  vramkit::detail::device_ledger* ledger_;
  membership* member_;
  call_sites* sites_;
  driver_pools* pools_;

  std::mutex mutex_;
  unsigned calls_ = 0;
  unsigned allocation_calls_ = 0;  // among them
  /// Of the calls that have ended while others go on, the one that most likely moved the row.
  std::optional<cause> suspect_;
  reading latest_;
  by_kind<std::ptrdiff_t> totals_{};
  /// What is put down to the allocations and frees that are under way, until the next reading.
  std::ptrdiff_t provisional_bytes_ = 0;
  block_rounding rounding_;
  std::size_t told_row_ = 0;
  std::map<CUcontext, std::size_t> stacks_;
  bool has_lost_contexts_ = false;
  bool has_heap_ = false;
};

}  // namespace vramkit_run
