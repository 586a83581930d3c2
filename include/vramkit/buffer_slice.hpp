#pragma once

#include <vramkit/detail/buffer/buffer_home.hpp>
#include <vramkit/device_span.hpp>

#include <cstddef>
#include <type_traits>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {
template <class Buffer, class T, class Storage>
class device_array;
}  // namespace detail

template <class T>
class mirrored_device_view;

/// Part of a buffer. Unlike a `device_span` it knows the buffer's stream, so copies and fills order
/// it as they do the whole. It refers to the buffer object: moving or resizing that ends it.
template <class T>
class buffer_slice {
 public:
  using element_type = T;
  using value_type = std::remove_cv_t<T>;

  /// A device pointer to the slice's first element.
  [[nodiscard]] T* data() const noexcept { return elements_.data(); }
  [[nodiscard]] std::size_t size() const noexcept { return elements_.size(); }
  /// The elements as a kernel's argument, which no longer knows the stream.
  [[nodiscard]] device_span<T> view() const noexcept { return elements_; }

  /// `count` of its elements from `offset` on. Throws `std::out_of_range` if they do not fit.
  [[nodiscard]] buffer_slice slice(std::size_t offset, std::size_t count) const {
    return {elements_.subspan(offset, count), *home_};
  }

  /// Lets the slice be passed to a kernel that takes a span.
  template <class U, std::enable_if_t<std::is_same_v<U, T> || std::is_same_v<U, const T>, int> = 0>
  operator device_span<U>() const noexcept {
    return elements_;
  }

 private:
  template <class, class, class>
  friend class detail::device_array;
  template <class>
  friend class mirrored_device_view;
  friend struct detail::buffer_access;

  buffer_slice(device_span<T> elements, const detail::buffer_home& home) noexcept
      : elements_{elements}, home_{&home} {}
  [[nodiscard]] const detail::buffer_home* home() const noexcept { return home_; }

  device_span<T> elements_;
  const detail::buffer_home* home_;
};

VRAMKIT_NAMESPACE_END
