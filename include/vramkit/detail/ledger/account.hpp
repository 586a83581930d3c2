#pragma once

#include <vramkit/detail/invariant.hpp>
#include <vramkit/types/pool_stats.hpp>
#include <vramkit/types/tag_usage.hpp>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

enum class wait_scope : std::uint8_t {
  own_events,
  /// Ruins every capture in progress, so only the user may ask for it.
  whole_context,
};

/// What holds pages, as the ledger sees it: a pool, or something *attached* to one, whose pages
/// count against that pool's limit. Each has its own locks: hold none of the ledger's in a call.
class account : public std::enable_shared_from_this<account>, immovable {
 public:
  virtual ~account() = default;

  [[nodiscard]] virtual const std::string& name() const noexcept = 0;
  [[nodiscard]] virtual pool_stats stats() const = 0;
  /// The pool whose limit these pages count against.
  [[nodiscard]] virtual const account* limit_owner() const noexcept { return this; }
  /// Returns idle pages worth about `bytes` to the driver, without waiting, and says how much.
  virtual std::size_t shed(std::size_t bytes) = 0;
  /// What `shed` could return after `synchronize`.
  [[nodiscard]] virtual std::size_t sheddable_bytes() const { return 0; }
  [[nodiscard]] virtual std::size_t largest_free_block_bytes() const { return 0; }
  /// Waits for the work behind freed memory, and says whether there was any.
  virtual bool synchronize(wait_scope /*scope*/) { return false; }
  /// What is freed, and comes back only with a wait for the whole context.
  [[nodiscard]] virtual std::size_t unmarked_bytes() const { return 0; }
  /// A reset leaves mapped pages in place, so this gives them back if there has been one.
  virtual void notice_reset() noexcept {}
  [[nodiscard]] virtual std::vector<tag_usage> tags() const { return {}; }

  /// For one whose owner has gone while its pages must stay.
  void keep_itself() noexcept {
    if (stage expected = stage::owned; stage_.compare_exchange_strong(expected, stage::keeping)) {
      self_ = weak_from_this().lock();
      stage_ = stage::kept;
    }
  }
  [[nodiscard]] bool is_orphan() const noexcept { return stage_ != stage::owned; }
  /// For good. The caller holds it too.
  void let_itself_go() noexcept {
    if (stage expected = stage::kept; stage_.compare_exchange_strong(expected, stage::let_go)) {
      self_.reset();
    }
  }

 private:
  enum class stage : std::uint8_t { owned, keeping, kept, let_go };

  std::atomic<stage> stage_{stage::owned};
  std::shared_ptr<account> self_;
};

}  // namespace detail
VRAMKIT_NAMESPACE_END
