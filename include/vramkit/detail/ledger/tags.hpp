#pragma once

#include <vramkit/detail/invariant.hpp>
#include <vramkit/detail/process_wide.hpp>
#include <vramkit/types/tag_usage.hpp>

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <map>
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

/// Owns every tag's name for good, under its own lock, and knows each thread's current tag. That is
/// kept under a key rather than in a `thread_local`, of which each shared library would have its
/// own.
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
    auto known = by_text_.find(text);
    if (known == by_text_.end()) {
      const auto id = static_cast<std::uint32_t>(by_text_.size() + 1);
      by_id_.resize(id);
      known = by_text_.emplace(text, tag_name{id, text}).first;
      by_id_.back() = &known->second;
      any_ = true;
    }
    return known->second;
  }

  [[nodiscard]] std::string_view text_of(std::uint32_t id) const noexcept {
    const std::lock_guard lock{mutex_};
    return id == 0 ? std::string_view{} : by_id_[id - 1]->text;
  }

 private:
  std::atomic<bool> any_{false};
  pthread_key_t key_{};
  mutable std::mutex mutex_;
  std::map<std::string, tag_name> by_text_;
  std::vector<const tag_name*> by_id_;
};

/// One account's bytes by tag, under its own lock.
class tag_counts {
 public:
  /// Afterwards `add` cannot fail for that tag.
  void open(const tag_name& tag) {
    const std::lock_guard lock{mutex_};
    if (by_id_.count(tag.id) == 0) {
      by_id_.emplace(tag.id, tag_usage{tag.text});
    }
  }

  void add(std::uint32_t id, std::size_t bytes) noexcept {
    const std::lock_guard lock{mutex_};
    tag_usage& usage = by_id_.find(id)->second;
    usage.in_use_bytes += bytes;
    usage.peak_bytes = std::max(usage.peak_bytes, usage.in_use_bytes);
  }

  void remove(std::uint32_t id, std::size_t bytes) noexcept {
    const std::lock_guard lock{mutex_};
    tag_usage& usage = by_id_.find(id)->second;
    VRAMKIT_ASSERT(usage.in_use_bytes >= bytes, "a tag loses only what it was given");
    usage.in_use_bytes -= bytes;
  }

  /// The tags that ever had a block, with the most in use first.
  [[nodiscard, gnu::cold]] std::vector<tag_usage> list() const {
    std::vector<tag_usage> used;
    const std::lock_guard lock{mutex_};
    for (const auto& [id, usage] : by_id_) {
      if (usage.peak_bytes > 0) {
        used.push_back(usage);
      }
    }
    std::sort(used.begin(), used.end(), [](const tag_usage& a, const tag_usage& b) {
      return a.in_use_bytes != b.in_use_bytes ? a.in_use_bytes > b.in_use_bytes : a.name < b.name;
    });
    return used;
  }

 private:
  mutable std::mutex mutex_;
  std::map<std::uint32_t, tag_usage> by_id_;
};

}  // namespace detail
VRAMKIT_NAMESPACE_END
