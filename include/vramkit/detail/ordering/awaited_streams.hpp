#pragma once

#include <vramkit/detail/driver/context.hpp>
#include <vramkit/detail/erase_where.hpp>
#include <vramkit/detail/insist.hpp>
#include <vramkit/detail/ordering/domain.hpp>
#include <vramkit/detail/process_wide.hpp>

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <vector>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

// No event can mark what a stream had queued before it began to capture, and afterwards a plain
// stream may be gone. So memory that is freed meanwhile waits until a caller names the stream
// again.

/// The id that each handle had lately. If a handle has the same id before and after a capture, its
/// stream has lived all along, so a stale or overwritten entry does no harm. All atomic.
class stream_ids {
 public:
  static constexpr const char* process_key = "stream_ids";

  /// Remembers the id, or if it is unread, gives the one remembered.
  domain_id learn(const domain& work) noexcept {
    std::atomic<domain_id>& known =
        ids_[(reinterpret_cast<std::uintptr_t>(work.handle) * 0x9E3779B97F4A7C15) >> 52U];
    if (work.id != domain::unread && known.load(std::memory_order_relaxed) != work.id + 1) {
      known.store(work.id + 1, std::memory_order_relaxed);
    }
    const domain_id remembered = known.load(std::memory_order_relaxed);
    return work.id != domain::unread || remembered == 0 ? work.id : remembered - 1;
  }

 private:
  std::array<std::atomic<domain_id>, 4096> ids_{};  // each one more than the id
};

/// The sets of uses that wait to see a stream again, under its lock, which comes before theirs.
/// Every call on a pool asks, so the latest few handles are listed apart, with no lock.
template <class Uses>
class awaited_streams {
 public:
  static constexpr const char* process_key = "awaited_streams";

  [[gnu::cold]] void add(Uses& waiter, const std::vector<domain>& streams) {
    const std::lock_guard lock{mutex_};
    waiters_.push_back(&waiter);
    for (const domain& work : streams) {
      if (find(work) == nullptr) {
        keys_[count_ < keys_.size() ? count_++ : replaced_++ % keys_.size()] = key_of(work);
      }
    }
  }

  [[gnu::cold]] void remove(const Uses& waiter) noexcept {
    const std::lock_guard lock{mutex_};
    erase_where(waiters_, [&](const Uses* known) { return known == &waiter; });
    count_ = waiters_.empty() ? 0 : count_.load();
  }

  [[nodiscard]] bool is_empty() const noexcept {
    return count_.load(std::memory_order_relaxed) == 0;
  }

  /// For a stream that the caller has been given, and so knows to be alive.
  void note(const domain& work, const context_ref& context) noexcept {
    if (!is_empty() && !work.capturing && find(work) != nullptr) {
      mark(work, context);
    }
  }

  void note(stream_ref stream, const context_ref& context) {
    if (!is_empty()) {
      note(domain_reader{context}.glance(stream), context);
    }
  }

 private:
  static std::uint64_t key_of(const domain& work) noexcept {
    return work.handle == CU_STREAM_PER_THREAD ? work.id
                                               : reinterpret_cast<std::uintptr_t>(work.handle);
  }

  [[gnu::noinline]] std::atomic<std::uint64_t>* find(const domain& work) noexcept {
    for (std::size_t i = count_; i-- > 0;) {
      if (keys_[i].load(std::memory_order_relaxed) == key_of(work)) {
        return &keys_[i];
      }
    }
    return nullptr;
  }

  [[gnu::noinline, gnu::cold]] void mark(domain work, const context_ref& context) noexcept {
    insist([&] {
      const slow_scope scope{context};
      domain_reader{context}.read_id(work);
      process_wide<stream_ids>().learn(work);
      const std::lock_guard lock{mutex_};
      erase_where(waiters_, [&](Uses* waiter) { return waiter->mark_if_open(work, context); });
      if (std::atomic<std::uint64_t>* key = find(work)) {
        *key = keys_[--count_].load();
      }
    });
  }

  std::atomic<std::size_t> count_{0};
  std::array<std::atomic<std::uint64_t>, 64> keys_{};
  std::mutex mutex_;
  std::size_t replaced_ = 0;
  std::vector<Uses*> waiters_;
};

}  // namespace detail
VRAMKIT_NAMESPACE_END
