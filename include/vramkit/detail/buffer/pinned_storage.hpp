#pragma once

#include <vramkit/detail/buffer/pinned_cache.hpp>

#include <cstddef>
#include <cstring>
#include <stdexcept>
#include <utility>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

/// A block on loan from the pinned cache.
template <class Lazy>
class pinned_storage {
 public:
  pinned_storage() noexcept = default;

  /// Without a context it takes the caller's.
  explicit pinned_storage(std::size_t bytes, CUcontext context = nullptr) : bytes_{bytes} {
    if (bytes != 0) {
      block_ = cache().take(bytes, context_ref{context != nullptr ? context : callers_context()});
    }
  }

  pinned_storage(const pinned_storage&) = delete;
  pinned_storage& operator=(const pinned_storage&) = delete;
  pinned_storage(pinned_storage&& other) noexcept { swap(other); }
  pinned_storage& operator=(pinned_storage&& other) noexcept {
    pinned_storage taken{std::move(other)};
    swap(taken);
    return *this;
  }

  ~pinned_storage() {
    if (block_ && block_->context.is_alive()) {
      cache().give_back(block_);
    }
  }

  void swap(pinned_storage& other) noexcept {
    block_.swap(other.block_);
    std::swap(bytes_, other.bytes_);
  }

  [[nodiscard]] void* data() const noexcept { return block_ ? block_->data : nullptr; }
  [[nodiscard]] std::size_t bytes() const noexcept { return bytes_; }

  /// The copies that were queued on it. It is not empty.
  [[nodiscard]] use_marks<Lazy>& copies() const noexcept { return block_->copies; }

  /// Makes captured copies of it throw. It is not empty.
  void keep_out_of_graphs() noexcept { block_->is_mirrored = true; }

  /// Without a context, a default stream means the caller's.
  void declare_use(stream_ref stream, CUcontext context = nullptr) const {
    if (block_) {
      block_->context.require_alive();
      if (context == nullptr) {
        context = is_default_stream(stream.get()) ? callers_context() : CUcontext{block_->context};
      }
      block_->declare_use(stream, context);
    }
  }

 private:
  static pinned_cache<Lazy>& cache() { return process_wide<pinned_cache<Lazy>>(); }

  typename pinned_cache<Lazy>::block_handle block_;
  std::size_t bytes_ = 0;
};

inline void copy_host(const void* from, void* to, std::size_t bytes) {
  if (bytes != 0) {
    if (from == nullptr) {
      throw std::invalid_argument{"vramkit: a copy's source is a null pointer"};
    }
    std::memcpy(to, from, bytes);
  }
}

/// As bytes, since `T` may have no assignment.
template <class T>
void fill_host(T* first, std::size_t count, const T& value) noexcept {
  for (std::size_t i = 0; i < count; ++i) {
    std::memcpy(static_cast<void*>(first + i), std::addressof(value), sizeof(T));
  }
}

}  // namespace detail
VRAMKIT_NAMESPACE_END
