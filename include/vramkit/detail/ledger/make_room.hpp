#pragma once

#include <vramkit/detail/ledger/device_ledger.hpp>
#include <vramkit/types/out_of_memory.hpp>

#include <cstddef>
#include <exception>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

// The one way in which anything gets room on a device. All of it needs a current context there, and
// no lock of a pool's held.

/// Growth met a bound. Never reaches the user, who gets `out_of_memory`.
struct lack_of_room : std::exception {
  lack_of_room(memory_bound hit, std::size_t missing) : bound{hit}, missing_bytes{missing} {}

  memory_bound bound;
  std::size_t missing_bytes;
};

/// Throws `lack_of_room` unless `bytes` fit.
inline void require_room(room left, std::size_t bytes) {
  if (bytes > left.bytes) {
    throw lack_of_room{left.bound, bytes - left.bytes};
  }
}

/// Some of a device's accounts, which it keeps alive. It never changes, so it needs no lock.
class account_group {
 public:
  /// All, or only those under `pool`'s limit.
  explicit account_group(const device_ledger& ledger, const account* pool = nullptr,
                         const account* except = nullptr) {
    for (std::shared_ptr<account>& known : ledger.accounts()) {
      if (known.get() != except && (pool == nullptr || known->limit_owner() == pool)) {
        members_.push_back(std::move(known));
      }
    }
  }

  [[nodiscard]] auto begin() const noexcept { return members_.begin(); }
  [[nodiscard]] auto end() const noexcept { return members_.end(); }

  /// Has them return about `bytes` of idle pages, without waiting, and says how much they did.
  std::size_t shed(std::size_t bytes) const {
    std::size_t freed = 0;
    for (const auto& member : members_) {
      freed += freed < bytes ? member->shed(bytes - freed) : 0;
    }
    return freed;
  }

  /// The most that `shed` could come to, after any wait.
  [[nodiscard]] std::size_t idle_bytes() const {
    std::size_t idle = 0;
    for (const auto& member : members_) {
      const pool_stats stats = member->stats();
      idle += stats.idle_bytes - stats.graph_bytes;
    }
    return idle;
  }

  /// See `account::synchronize`. A capture's refusal is no error, since the caller needs to hear of
  /// the shortage.
  bool wait_for_own_events() const {
    bool waited = false;
    for (const auto& member : members_) {
      fails_from(error_cause::capturing,
                 [&] { waited = member->synchronize(wait_scope::own_events) || waited; });
    }
    return waited;
  }

 private:
  std::vector<std::shared_ptr<account>> members_;
};

/// The wait that the user has asked of a pool, for what is attached to it and for every account
/// whose owner has gone. Says how much those give back.
[[gnu::cold]] inline std::size_t synchronize_and_shed_beside(const account& pool,
                                                             const device_ledger& ledger) {
  std::size_t freed = 0;
  for (const auto& other : account_group{ledger, nullptr, &pool}) {
    if (other->limit_owner() == &pool || other->is_orphan() || other->limit_owner()->is_orphan()) {
      const std::size_t before = other->stats().held_bytes;
      other->synchronize(wait_scope::whole_context);
      other->shed(SIZE_MAX);
      freed += subtract_or_zero(before, other->stats().held_bytes);
    }
  }
  return freed;
}

/// If something else has taken the process past its limit, idle pages make up for it. Also looks
/// for the row again, in case the first search had to be put off.
inline void shed_excess(device_ledger& ledger) {
  if (ledger.process_limit()) {
    ledger.lines().look();
    account_group{ledger}.shed(ledger.excess_bytes());
  }
}

/// Who wants room. One that has idle memory of its own overrides the remedies, each of which says
/// whether another try is worth it. It owns nothing, and serves one request on one thread.
class room_taker : immovable {
 public:
  /// `pool` is the account whose limit applies, if any. `self` is left to the remedies.
  room_taker(const account* pool, bool may_wait, const account* self = nullptr) noexcept
      : pool_{pool}, self_{self}, may_wait_{may_wait} {}
  virtual ~room_taker() = default;

  /// For one that can make do with less than it lacks: takes what idle pages there are.
  static void shed_for(const device_ledger& ledger, const account* pool, const lack_of_room& lack) {
    if (lack.bound != memory_bound::address_space) {
      account_group{ledger, lack.bound == memory_bound::pool_limit ? pool : nullptr}.shed(
          lack.missing_bytes);
    }
  }

  /// Calls `take` until it no longer throws `lack_of_room`, and makes room in between. Passes on
  /// the last lack once nothing more can be done.
  template <class Take>
  void take_room(device_ledger& ledger, const Take& take) {
    // Other threads may take the room that each round makes, so the rounds are counted.
    constexpr unsigned max_rounds = 64;
    for (unsigned round = 0;; ++round) {
      const std::size_t held_before = ledger.page_bytes();
      try {
        take();
        return;
      } catch (const lack_of_room& lack) {
        // Another thread may have just given back the pages that would have been shed.
        if (round == max_rounds ||
            (!make_room(ledger, lack) && ledger.page_bytes() >= held_before)) {
          throw;
        }
      }
    }
  }

 protected:
  /// Whether not even every idle byte would do. Then nobody is disturbed, and nothing waited for.
  [[nodiscard]] virtual bool is_hopeless(const lack_of_room& lack,
                                         const account_group& others) const {
    return lack.bound == memory_bound::address_space || others.idle_bytes() < lack.missing_bytes;
  }
  virtual bool use_own_idle_memory(const lack_of_room& /*lack*/) { return false; }
  virtual bool give_up_own_pages(const lack_of_room& /*lack*/) { return false; }
  virtual bool wait_for_own_work() { return false; }

  [[nodiscard]] bool has_waited() const noexcept { return waits_ > 0; }

 private:
  [[gnu::cold]] bool make_room(const device_ledger& ledger, const lack_of_room& lack) {
    constexpr unsigned max_waits = 4;
    const account_group others{ledger, lack.bound == memory_bound::pool_limit ? pool_ : nullptr,
                               self_};
    if (is_hopeless(lack, others)) {
      return false;
    }
    if (use_own_idle_memory(lack) || others.shed(lack.missing_bytes) > 0 ||
        give_up_own_pages(lack)) {
      return true;
    }
    bool waited = false;
    if (++waits_ <= max_waits && may_wait_) {
      fails_from(error_cause::capturing, [&] { waited = wait_for_own_work(); });
      waited = others.wait_for_own_events() || waited;
    }
    // Even with nothing to wait for, the first look may have found work that has just finished.
    return waited || waits_ == 1;
  }

  const account* pool_;
  const account* self_;
  bool may_wait_;
  unsigned waits_ = 0;
};

using out_of_memory_callback = std::function<bool(const memory_shortage&)>;

/// Runs the user's callback, unless it is a callback that is allocating.
inline bool ask_user_for_room(const out_of_memory_callback& callback,
                              const memory_shortage& shortage) {
  thread_local bool asking = false;
  if (!callback || std::exchange(asking, true)) {
    return false;
  }
  try {
    const bool retry = callback(shortage);
    asking = false;
    return retry;
  } catch (...) {
    asking = false;
    throw;
  }
}

/// Returns `attempt()`, and repeats it after `out_of_memory` for as long as the callback says to.
template <class Attempt>
auto with_callback(const out_of_memory_callback& callback, const Attempt& attempt) {
  for (;;) {
    try {
      return attempt();
    } catch (const out_of_memory& refused) {
      if (!ask_user_for_room(callback, refused.shortage())) {
        throw;
      }
    }
  }
}

}  // namespace detail
VRAMKIT_NAMESPACE_END
