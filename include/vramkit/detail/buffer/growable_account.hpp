#pragma once

#include <vramkit/detail/module_pin.hpp>
#include <vramkit/detail/pool/idle_clock.hpp>
#include <vramkit/detail/pool/shortage.hpp>
#include <vramkit/pool.hpp>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

template <class Lazy>
class growable_range;

/// All the growable buffers of one pool: their line in the report, their count against the pool's
/// limit, and the pages of those that were destroyed while a graph could still use them.
template <class Lazy>
class growable_account final : public account {
 public:
  using range_handle = std::shared_ptr<growable_range<Lazy>>;

  static std::shared_ptr<growable_account> of(const pool& host) {
    pool_state& state = *pool_access::state(host);
    auto& all = process_wide<registry>();
    const std::lock_guard lock{all.mutex};
    all.accounts.erase(std::remove_if(all.accounts.begin(), all.accounts.end(),
                                      [](const auto& known) { return known.expired(); }),
                       all.accounts.end());
    for (const auto& known : all.accounts) {
      if (auto open = known.lock(); open && open->host_.get() == &state) {
        return open;
      }
    }
    pin_this_module();
    auto made = std::make_shared<growable_account>(state);
    all.accounts.emplace_back(made);
    state.core().ledger->open_account(made);
    return made;
  }

  explicit growable_account(pool_state& host)
      : budget{&host.core().budget},
        name_{(host.name().empty() ? "" : host.name() + ", ") + "growable buffers"} {
    for (const auto& known : budget.ledger().accounts()) {
      if (known.get() == &host) {
        host_ = {known, &host};
      }
    }
  }

  [[nodiscard]] pool_state& host() const noexcept { return *host_; }

  [[nodiscard]] const std::string& name() const noexcept override { return name_; }
  [[nodiscard]] std::vector<tag_usage> tags() const override { return tagged.list(); }

  [[nodiscard]] const account* limit_owner() const noexcept override { return host_.get(); }

  /// Only a graph makes a live buffer keep spare pages, and no wait brings those back either.
  [[nodiscard]] pool_stats stats() const override {
    host_->core().context.require_same_process();
    const std::lock_guard lock{mutex_};
    pool_stats now;
    now.in_use_bytes = in_use_bytes;
    const std::size_t placed = std::max<std::size_t>(placed_bytes, now.in_use_bytes);
    now.rounding_bytes = placed - now.in_use_bytes;
    now.held_bytes = std::max(budget.held_bytes(), placed);
    now.idle_bytes = now.held_bytes - placed;
    now.graph_bytes = subtract_or_zero(now.idle_bytes, bytes_behind_streams());
    now.peak_held_bytes = std::max(budget.peak_bytes(), now.held_bytes);
    now.live_blocks = buffers;
    now.limit_bytes = budget.limit();
    return now;
  }

  /// Keeps a closed range until its uses are over, and looks now and then.
  static void retire(const std::shared_ptr<growable_account>& self, const range_handle& range) {
    const std::lock_guard lock{self->mutex_};
    if (!self->is_watched_) {
      process_wide<idle_clock>().add(std::chrono::milliseconds{20},
                                     [self] { return self->tick(); });
      self->is_watched_ = true;
    }
    self->retired_.push_back(range);
  }

  std::size_t shed(std::size_t /*bytes*/) override {
    std::size_t bytes = 0;
    const std::lock_guard lock{mutex_};
    for (std::size_t i = retired_.size(); i-- > 0;) {
      const std::size_t held = retired_[i]->held_bytes();
      if (retired_[i]->release_if_done()) {
        bytes += held;
        retired_[i].swap(retired_.back());
        retired_.pop_back();
      }
    }
    return bytes;
  }

  void notice_reset() noexcept override {
    if (!host_->core().context.in_forked_child() && !host_->core().context.is_alive()) {
      shed(SIZE_MAX);  // asks the dead context nothing, and so cannot fail
    }
  }

  bool synchronize() override {
    std::unique_lock lock{mutex_};
    const std::vector<range_handle> waiting = retired_;
    lock.unlock();
    bool any = false;
    for (const range_handle& range : waiting) {
      any = range->wait_for_context() || any;
    }
    return any;
  }

  /// The pool's own error, with these buffers in its figures. Needs a `pool_scope`.
  [[noreturn]] void refuse(std::size_t bytes, memory_bound bound) const {
    const pool_core& core = host_->core();
    const pool_stats blocks = host_->stats();
    const pool_stats own = stats();
    memory_shortage shortage;
    shortage.bound = bound;
    shortage.requested_bytes = bytes;
    shortage.in_use_bytes = blocks.in_use_bytes + own.in_use_bytes;
    shortage.held_bytes = blocks.held_bytes + own.held_bytes;
    shortage.largest_free_block_bytes = survey_free_space(core).largest_run_bytes;
    shortage.limit_bytes =
        bound == memory_bound::process_limit ? core.ledger->process_limit() : budget.limit();
    shortage.device_free_bytes = device_ledger::free_bytes();
    const std::string kept = core.kept_bytes == 0
                                 ? ""
                                 : " The pool's kept_bytes, " + format_bytes(core.kept_bytes) +
                                       ", serve its blocks alone.";
    throw out_of_memory{shortage, describe_shortage(core, shortage) +
                                      " The request was to grow a growable_buffer; those hold " +
                                      format_bytes(own.held_bytes) + " of the above." + kept};
  }

  page_budget budget;
  tag_book tagged;
  std::atomic<std::size_t> in_use_bytes{0};
  /// The pages that have elements on them.
  std::atomic<std::size_t> placed_bytes{0};
  /// Those that are not empty.
  std::atomic<std::size_t> buffers{0};

 private:
  struct registry {
    static constexpr const char* process_key = "growable_accounts";
    std::mutex mutex;
    std::vector<std::weak_ptr<growable_account>> accounts;
  };

  /// The retired pages that a wait would free. Needs the lock.
  [[nodiscard]] std::size_t bytes_behind_streams() const {
    std::size_t bytes = 0;
    for (const range_handle& range : retired_) {
      bytes += range->uses().wait_for_a_graph() ? 0 : range->held_bytes();
    }
    return bytes;
  }

  bool tick() noexcept {
    try {
      shed(SIZE_MAX);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the next tick tries again
    }
    const std::lock_guard lock{mutex_};
    is_watched_ = !retired_.empty();
    return is_watched_;
  }

  // No handle, whose end would wait for the context on whichever thread came last.
  std::shared_ptr<pool_state> host_;
  std::string name_;
  mutable std::mutex mutex_;
  std::vector<range_handle> retired_;
  bool is_watched_ = false;
};

}  // namespace detail
VRAMKIT_NAMESPACE_END
