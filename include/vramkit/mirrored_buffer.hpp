#pragma once

#include <vramkit/detail/buffer/bounds.hpp>
#include <vramkit/detail/buffer/mirror_handle.hpp>
#include <vramkit/detail/buffer/pinned_storage.hpp>
#include <vramkit/detail/buffer/range_traits.hpp>
#include <vramkit/mirrored_view.hpp>
#include <vramkit/pool.hpp>

#include <cstddef>
#include <initializer_list>
#include <utility>
#include <vector>

VRAMKIT_NAMESPACE_BEGIN

/// An array with one copy in pinned host memory and one on the device. Opening a view transfers it
/// only if the other side was written since. Any number of read views may be open, or one write
/// view: any other throws `std::logic_error`. Threads may open views at the same time.
template <class T>
class mirrored_buffer {
  static_assert(detail::is_element_type<T>());
  static_assert(alignof(T) <= 256, "pinned memory is aligned to 256 bytes");

 public:
  using value_type = T;

  /// Empty, with neither stream nor pool, as is a buffer that was moved from. Needs no driver.
  mirrored_buffer() noexcept = default;

  /// Uninitialised. The device's copy is allocated, downloaded and freed on `stream`.
  mirrored_buffer(std::size_t size, stream_ref stream, const vramkit::pool& pool = default_pool())
      : mirror_{detail::checked_bytes(size, sizeof(T)), stream, pool} {}

  /// This and `from_host` write the host's copy, and transfer nothing yet.
  [[nodiscard]] static mirrored_buffer filled(std::size_t size, const T& value, stream_ref stream,
                                              const vramkit::pool& pool = default_pool()) {
    mirrored_buffer buffer(size, stream, pool);
    const auto elements = buffer.write_on_host();
    detail::fill_host(elements.data(), elements.size(), value);
    return buffer;
  }

  /// Takes a contiguous container or a `host_span`.
  template <class Range, detail::if_host_range_of<Range, T> = 0>
  [[nodiscard]] static mirrored_buffer from_host(const Range& values, stream_ref stream,
                                                 const vramkit::pool& pool = default_pool()) {
    mirrored_buffer buffer(std::size(values), stream, pool);
    const auto elements = buffer.write_on_host();
    detail::copy_host(std::data(values), elements.data(), buffer.size_bytes());
    return buffer;
  }

  [[nodiscard]] static mirrored_buffer from_host(std::initializer_list<T> values, stream_ref stream,
                                                 const vramkit::pool& pool = default_pool()) {
    return from_host(host_span<const T>{values.begin(), values.size()}, stream, pool);
  }

  mirrored_buffer(const mirrored_buffer&) = delete;  // Pass a view to a kernel.
  mirrored_buffer& operator=(const mirrored_buffer&) = delete;
  mirrored_buffer(mirrored_buffer&&) noexcept = default;
  mirrored_buffer& operator=(mirrored_buffer&&) noexcept = default;
  ~mirrored_buffer() = default;

  void swap(mirrored_buffer& other) noexcept { std::swap(mirror_, other.mirror_); }
  friend void swap(mirrored_buffer& a, mirrored_buffer& b) noexcept { a.swap(b); }

  /// These wait for a download, and a write also for an upload that is under way.
  [[nodiscard]] mirrored_host_view<const T> read_on_host() const {
    return mirrored_host_view<const T>{mirror_};
  }
  [[nodiscard]] mirrored_host_view<T> write_on_host() { return mirrored_host_view<T>{mirror_}; }

  /// These do not wait: `stream` does, on the GPU, for the earlier views that conflict with it.
  [[nodiscard]] mirrored_device_view<const T> read_on_device(stream_ref stream) const {
    return {mirror_, stream};
  }
  [[nodiscard]] mirrored_device_view<T> write_on_device(stream_ref stream) {
    return {mirror_, stream};
  }

  template <class Vector = std::vector<T>>
  [[nodiscard]] Vector to_host() const {
    const auto elements = read_on_host();
    return Vector(elements.begin(), elements.end());
  }

  /// Makes the free of both copies also wait for `stream`. A view's own stream needs no declaring.
  void declare_use(stream_ref stream) const { mirror_.declare_use(stream); }

  [[nodiscard]] std::size_t uploads() const noexcept { return mirror_.uploads(); }
  [[nodiscard]] std::size_t downloads() const noexcept { return mirror_.downloads(); }

  [[nodiscard]] std::size_t size() const noexcept { return size_bytes() / sizeof(T); }
  [[nodiscard]] std::size_t size_bytes() const noexcept { return mirror_.bytes(); }
  [[nodiscard]] bool empty() const noexcept { return size_bytes() == 0; }

  /// The legacy default stream if the buffer has none, or has another thread's default stream.
  [[nodiscard]] stream_ref stream() const noexcept { return mirror_.home().stream.get(); }
  [[nodiscard]] vramkit::pool pool() const { return detail::pool_of(mirror_.home()); }

 private:
  detail::mirror_handle mirror_;
};

VRAMKIT_NAMESPACE_END
