#pragma once

#include <vramkit/detail/pointer_map.hpp>
#include <vramkit/detail/process_wide.hpp>
#include <vramkit/detail/stable_list.hpp>
#include <vramkit/types/tag_usage.hpp>

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <mutex>
#include <new>
#include <string>
#include <string_view>
#include <vector>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

struct tag_name {
  std::uint32_t id;  // from 1 up
  std::string text;
};

/// Every tag's name, and each thread's current tag. That is kept under a key rather than in a
/// `thread_local`, of which each shared library would have its own.
class tag_names {
 public:
  static constexpr const char* process_key = "tag_names";

  tag_names() {
    if (pthread_key_create(&key_, nullptr) != 0) {
      throw std::bad_alloc{};
    }
  }

  /// Null if the thread has no tag. One load while the process has never had any.
  [[nodiscard]] const tag_name* current() const noexcept {
    return any_.load(std::memory_order_relaxed)
               ? static_cast<const tag_name*>(pthread_getspecific(key_))
               : nullptr;
  }

  [[nodiscard]] bool set_current(const tag_name* tag) const noexcept {
    return pthread_setspecific(key_, tag) == 0;
  }

  const tag_name& intern(const std::string& text) {
    const std::lock_guard lock{mutex_};
    // A name whose hash is taken has the next number that was free.
    std::size_t hash = std::hash<std::string>{}(text);
    while (const tag_name* known = by_hash_.find(hash)) {
      if (known->text == text) {
        return *known;
      }
      ++hash;
    }
    tag_name& added = names_.emplace_back(static_cast<std::uint32_t>(names_.size() + 1), text);
    by_id_.set(added.id, added);
    by_hash_.set(hash, added);
    any_ = true;
    return added;
  }

  [[nodiscard]] std::string_view text_of(std::uint32_t id) const noexcept {
    const std::lock_guard lock{mutex_};
    return id == 0 ? std::string_view{} : by_id_.find(id)->text;
  }

 private:
  std::atomic<bool> any_{false};
  pthread_key_t key_{};
  mutable std::mutex mutex_;
  stable_list<tag_name> names_;
  pointer_map<tag_name> by_id_;
  pointer_map<tag_name> by_hash_;
};

/// One pool's bytes by tag.
class tag_book {
 public:
  /// Afterwards `add` cannot fail for that tag.
  void open(const tag_name& tag) {
    const std::lock_guard lock{mutex_};
    if (by_id_.find(tag.id) == nullptr) {
      by_id_.set(tag.id, usages_.emplace_back(tag.text));
    }
  }

  void add(std::uint32_t id, std::size_t bytes) noexcept {
    const std::lock_guard lock{mutex_};
    tag_usage& usage = *by_id_.find(id);
    usage.in_use_bytes += bytes;
    usage.peak_bytes = std::max(usage.peak_bytes, usage.in_use_bytes);
  }

  void remove(std::uint32_t id, std::size_t bytes) noexcept {
    const std::lock_guard lock{mutex_};
    by_id_.find(id)->in_use_bytes -= bytes;
  }

  /// The tags that ever had a block, with the most in use first.
  [[nodiscard]] std::vector<tag_usage> list() const {
    std::vector<tag_usage> used;
    const std::lock_guard lock{mutex_};
    for (const tag_usage& usage : usages_) {
      if (usage.peak_bytes > 0) {
        used.push_back(usage);
      }
    }
    std::sort(used.data(), used.data() + used.size(), [](const tag_usage& a, const tag_usage& b) {
      return a.in_use_bytes != b.in_use_bytes ? a.in_use_bytes > b.in_use_bytes : a.name < b.name;
    });
    return used;
  }

 private:
  mutable std::mutex mutex_;
  stable_list<tag_usage> usages_;
  pointer_map<tag_usage> by_id_;
};

}  // namespace detail
VRAMKIT_NAMESPACE_END
