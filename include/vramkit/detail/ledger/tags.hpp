#pragma once

#include <vramkit/detail/invariant.hpp>
#include <vramkit/detail/process_wide.hpp>
#include <vramkit/types/tag_usage.hpp>

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <new>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

struct tag_name {
  explicit tag_name(std::string name) : text{std::move(name)} {}

  std::string text;
  std::uint32_t id = 0;  // from 1 up
};

/// Numbers the tags' names, under its own lock, and knows each thread's current tag. That is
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

  [[gnu::cold]] const tag_name& intern(const std::string& text) {
    auto& name = process_wide_named<tag_name>("tag " + text, text);
    const std::lock_guard lock{mutex_};
    if (name.id == 0) {
      by_id_.push_back(&name);
      name.id = static_cast<std::uint32_t>(by_id_.size());
      any_ = true;
    }
    return name;
  }

  [[nodiscard]] std::string_view text_of(std::uint32_t id) const noexcept {
    const std::lock_guard lock{mutex_};
    return id == 0 ? std::string_view{} : by_id_[id - 1]->text;
  }

 private:
  std::atomic<bool> any_{false};
  pthread_key_t key_{};
  mutable std::mutex mutex_;
  std::vector<const tag_name*> by_id_;
};

/// One account's bytes by tag, under its own lock.
class tag_counts {
 public:
  /// Afterwards `add` cannot fail for that tag.
  [[gnu::cold]] void open(const tag_name& tag) {
    const std::lock_guard lock{mutex_};
    by_id_.resize(std::max<std::size_t>(by_id_.size(), tag.id + 1));
    if (by_id_[tag.id].name.empty()) {
      by_id_[tag.id].name = tag.text;
    }
  }

  void add(std::uint32_t id, std::size_t bytes) noexcept {
    const std::lock_guard lock{mutex_};
    tag_usage& usage = by_id_[id];
    usage.in_use_bytes += bytes;
    usage.peak_bytes = std::max(usage.peak_bytes, usage.in_use_bytes);
  }

  void remove(std::uint32_t id, std::size_t bytes) noexcept {
    const std::lock_guard lock{mutex_};
    tag_usage& usage = by_id_[id];
    VRAMKIT_ASSERT(usage.in_use_bytes >= bytes, "a tag loses only what it was given");
    usage.in_use_bytes -= bytes;
  }

  /// The tags that ever had a block, with the most in use first.
  [[nodiscard, gnu::cold]] std::vector<tag_usage> list() const {
    const std::lock_guard lock{mutex_};
    std::vector<tag_usage> used;
    for (const tag_usage& usage : by_id_) {
      if (usage.peak_bytes > 0) {
        used.push_back(usage);
      }
    }
    const auto before = [](const tag_usage& a, const tag_usage& b) {
      return a.in_use_bytes != b.in_use_bytes ? a.in_use_bytes > b.in_use_bytes : a.name < b.name;
    };
    // Far less to compile than std::sort.
    std::make_heap(used.begin(), used.end(), before);
    std::sort_heap(used.begin(), used.end(), before);
    return used;
  }

 private:
  mutable std::mutex mutex_;
  std::vector<tag_usage> by_id_;
};

}  // namespace detail
VRAMKIT_NAMESPACE_END
