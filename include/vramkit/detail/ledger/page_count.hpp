#pragma once

#include <vramkit/version.hpp>

#include <atomic>
#include <cstddef>
#include <mutex>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

/// The pools' pages on one device. The count lags behind the row while a page comes or goes, so
/// both moments can be told: by the lock, and by `releases`.
struct page_count {
  std::atomic<std::size_t> bytes{0};
  std::mutex growth;
  std::atomic<unsigned> releases{0};
};

/// Spans the driver call that gives a page back and the page's removal from the count. Takes no
/// lock, since freeing a segment waits for the device.
class release_scope {
 public:
  explicit release_scope(page_count& pages) noexcept : pages_{&pages} { ++pages_->releases; }
  release_scope(const release_scope&) = delete;
  release_scope& operator=(const release_scope&) = delete;
  ~release_scope() { --pages_->releases; }

 private:
  page_count* pages_;
};

}  // namespace detail
VRAMKIT_NAMESPACE_END
