#pragma once

#include <vramkit/device_buffer.hpp>

VRAMKIT_NAMESPACE_BEGIN

/// One value in device memory, such as a counter or a reduction's result. It moves, and keeps to
/// its stream, as a `device_buffer` of one element does.
template <class T>
class device_scalar {
 public:
  using value_type = T;

  /// Queues the write of `value`, and does not wait.
  device_scalar(const T& value, stream_ref stream, const vramkit::pool& pool = default_pool())
      : element_{device_buffer<T>::filled(1, value, stream, pool)} {}

  /// Reads the value, and waits for the stream. Throws `std::out_of_range` if this was moved from.
  [[nodiscard]] T value() const { return element_.element(0); }
  /// Queues the write, and does not wait. Throws as `value` does.
  void set_value(const T& value) { element_.set_element(0, value); }

  /// A device pointer, for kernels.
  [[nodiscard]] T* data() noexcept { return element_.data(); }
  /// The same, read-only.
  [[nodiscard]] const T* data() const noexcept { return element_.data(); }

  /// The value as one side of a copy that does not wait, such as one into a `pinned_buffer`.
  [[nodiscard]] buffer_slice<T> slice() & { return element_.slice(0, element_.size()); }
  /// The same, read-only.
  [[nodiscard]] buffer_slice<const T> slice() const& { return element_.slice(0, element_.size()); }
  void slice() const&& = delete;  // It would point to freed memory.

  /// The stream to launch its kernels on.
  [[nodiscard]] stream_ref stream() const noexcept { return element_.stream(); }
  /// The pool that it was made with. Throws `std::logic_error` if this was moved from.
  [[nodiscard]] vramkit::pool pool() const { return element_.pool(); }
  /// Binds it to `stream`, which first waits on the GPU for the old one, as for a `device_buffer`.
  void set_stream(stream_ref stream) { element_.set_stream(stream); }
  /// Makes its free wait for `stream` too, as for a `device_buffer`.
  void declare_use(stream_ref stream) const { element_.declare_use(stream); }

 private:
  device_buffer<T> element_;
};

VRAMKIT_NAMESPACE_END
