#pragma once

#include <vramkit/types/stream_ref.hpp>

#include <cstddef>
#include <cstring>
#include <memory>
#include <stdexcept>
#include <utility>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

struct pinned_block;

/// Has a block of the pinned cache's for as long as it lives. Like its buffer, it has no lock.
class pinned_storage {
 public:
  pinned_storage() noexcept = default;
  /// Without a context it takes the caller's.
  explicit pinned_storage(std::size_t bytes, CUcontext context = nullptr);
  pinned_storage(pinned_storage&& other) noexcept { swap(other); }
  pinned_storage& operator=(pinned_storage&& other) noexcept {
    pinned_storage taken{std::move(other)};
    swap(taken);
    return *this;
  }
  ~pinned_storage();

  void swap(pinned_storage& other) noexcept {
    block_.swap(other.block_);
    std::swap(data_, other.data_);
    std::swap(bytes_, other.bytes_);
  }

  [[nodiscard]] void* data() const noexcept { return data_; }
  [[nodiscard]] std::size_t bytes() const noexcept { return bytes_; }
  /// It is not empty.
  [[nodiscard]] pinned_block& block() const noexcept { return *block_; }

  /// Without a context, a default stream means the caller's.
  void declare_use(stream_ref stream, CUcontext context = nullptr) const;

 private:
  std::shared_ptr<pinned_block> block_;
  void* data_ = nullptr;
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

#if VRAMKIT_HAS_DEFINITIONS
#include <vramkit/detail/buffer/pinned_cache.hpp>
#include <vramkit/detail/buffer/transfer.hpp>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

VRAMKIT_DEFINITION pinned_storage::pinned_storage(std::size_t bytes, CUcontext context)
    : bytes_{bytes} {
  if (bytes != 0) {
    const context_ref owner{context != nullptr ? context : callers_context()};
    block_ = process_wide<pinned_cache>().take(bytes, owner);
    data_ = block_->data;
  }
}

VRAMKIT_DEFINITION pinned_storage::~pinned_storage() {
  if (block_ && block_->context.is_alive()) {
    process_wide<pinned_cache>().give_back(block_);
  }
}

VRAMKIT_DEFINITION void pinned_storage::declare_use(stream_ref stream, CUcontext context) const {
  if (block_) {
    block_->context.require_alive();
    if (context == nullptr) {
      context = is_default_stream(stream.get()) ? callers_context() : CUcontext{block_->context};
    }
    block_->declared.declare(stream, context);
  }
}

}  // namespace detail
VRAMKIT_NAMESPACE_END
#endif
