#pragma once

#include <vramkit/types/stream_ref.hpp>

#include <cstdint>
#include <memory>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

/// Throws for a `vramkit::stream` that a reset has ended. Nothing can tell for a plain one.
CUstream live_handle(stream_ref stream);

/// This thread's name for the stream that `thread` called `handle`. Another thread's default stream
/// has none. The legacy stream stands in for it, since it waits for every per-thread stream and
/// they all wait for it.
CUstream handle_here(CUstream handle, std::uint64_t thread) noexcept;

/// A stream remembered for later, and perhaps for another thread. Shares a `vramkit::stream`.
/// Binding asks the driver nothing. Whatever holds it guards it.
class bound_stream {
 public:
  bound_stream() noexcept = default;
  explicit bound_stream(stream_ref stream);

  [[nodiscard]] bool is_bound() const noexcept { return handle_ != nullptr; }
  /// Whether `other` is this thread's name for it.
  [[nodiscard]] bool is(stream_ref other) const noexcept {
    return handle_ == other.get() && handle_here(handle_, thread_) == handle_;
  }
  /// Whether this keeps the stream alive.
  [[nodiscard]] bool cannot_dangle() const noexcept { return owner_ != nullptr; }

  [[nodiscard]] stream_ref get() const noexcept {
    return stream_access::make(is_bound() ? handle_here(handle_, thread_) : CU_STREAM_LEGACY,
                               owner_.get());
  }

 private:
  CUstream handle_ = nullptr;
  std::shared_ptr<const owned_stream> owner_;
  std::uint64_t thread_ = 0;
};

}  // namespace detail
VRAMKIT_NAMESPACE_END

#if VRAMKIT_HAS_DEFINITIONS
#include <vramkit/detail/driver/owned_stream.hpp>
#include <vramkit/detail/process_wide.hpp>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

VRAMKIT_DEFINITION CUstream live_handle(stream_ref stream) {
  if (const owned_stream* owner = stream_access::owner(stream)) {
    owner->context().require_alive();
  }
  return stream.get();
}

VRAMKIT_DEFINITION CUstream handle_here(CUstream handle, std::uint64_t thread) noexcept {
  return handle == CU_STREAM_PER_THREAD && thread != thread_serial() ? CU_STREAM_LEGACY : handle;
}

VRAMKIT_DEFINITION bound_stream::bound_stream(stream_ref stream) : handle_{stream.get()} {
  if (const owned_stream* owner = stream_access::owner(stream)) {
    owner_ = owner->shared_from_this();
  } else if (handle_ == CU_STREAM_PER_THREAD) {
    thread_ = thread_serial();
  }
}

}  // namespace detail
VRAMKIT_NAMESPACE_END
#endif
