#pragma once

#include <vramkit/types/memory_report.hpp>

#include <atomic>
#include <cstddef>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

/// The cache of pinned host memory, as a report sees it.
class pinned_account {
 public:
  pinned_account() = default;
  pinned_account(const pinned_account&) = delete;
  pinned_account& operator=(const pinned_account&) = delete;
  virtual ~pinned_account() = default;

  [[nodiscard]] virtual pinned_line stats() = 0;
  /// Frees the blocks that nothing may touch any more, and says how many bytes.
  virtual std::size_t trim() = 0;
};

struct pinned_registry {
  static constexpr const char* process_key = "pinned_registry";
  /// Null until the process first pins memory.
  std::atomic<pinned_account*> account{nullptr};
};

}  // namespace detail
VRAMKIT_NAMESPACE_END
