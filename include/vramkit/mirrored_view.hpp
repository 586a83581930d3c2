#pragma once

#include <vramkit/buffer_slice.hpp>
#include <vramkit/detail/buffer/mirror_handle.hpp>
#include <vramkit/device_span.hpp>
#include <vramkit/host_span.hpp>
#include <vramkit/types/pitched_region.hpp>

#include <cstddef>
#include <type_traits>

// Scoped access to one side of a `mirrored_buffer`: read-only if `T` is const. A view keeps the
// memory alive, and can be neither copied nor moved. Pointers and spans that are taken from it must
// not be used once it has ended, so a temporary view gives none.
VRAMKIT_NAMESPACE_BEGIN

template <class T>
class mirrored_buffer;

template <class T>
class mirrored_host_view {
 public:
  using value_type = std::remove_const_t<T>;

  [[nodiscard]] std::size_t size() const noexcept { return lease_.bytes() / sizeof(T); }
  [[nodiscard]] std::size_t size_bytes() const noexcept { return lease_.bytes(); }
  [[nodiscard]] bool empty() const noexcept { return lease_.bytes() == 0; }
  [[nodiscard]] T* data() const& noexcept { return static_cast<T*>(lease_.data()); }
  [[nodiscard]] T* begin() const& noexcept { return data(); }
  [[nodiscard]] T* end() const& noexcept { return data() + size(); }
  T& operator[](std::size_t index) const noexcept { return data()[index]; }

  [[nodiscard]] host_span<T> view() const& noexcept { return {data(), size()}; }
  /// Throws `std::out_of_range`.
  [[nodiscard]] host_span<T> slice(std::size_t offset, std::size_t count) const& {
    return view().subspan(offset, count);
  }

  void data() const&& = delete;
  void begin() const&& = delete;
  void end() const&& = delete;
  void view() const&& = delete;
  void slice(std::size_t, std::size_t) const&& = delete;

 private:
  friend class mirrored_buffer<value_type>;
  explicit mirrored_host_view(const detail::mirror_handle& mirror)
      : lease_{mirror, detail::use_of<T>} {}

  detail::mirror_lease lease_;
};

/// Covers the work that is queued on its stream while it lives. Its end does not wait for that.
template <class T>
class mirrored_device_view {
 public:
  using value_type = std::remove_const_t<T>;

  [[nodiscard]] std::size_t size() const noexcept { return lease_.bytes() / sizeof(T); }
  [[nodiscard]] std::size_t size_bytes() const noexcept { return lease_.bytes(); }
  [[nodiscard]] bool empty() const noexcept { return lease_.bytes() == 0; }
  [[nodiscard]] T* data() const& noexcept { return static_cast<T*>(lease_.data()); }
  /// The one that it was opened on. Launch kernels and graphs that use the view there.
  [[nodiscard]] stream_ref stream() const noexcept { return home()->stream.get(); }

  /// For kernels.
  [[nodiscard]] device_span<T> view() const& noexcept { return {data(), size()}; }
  template <class U, std::enable_if_t<std::is_same_v<U, T> || std::is_same_v<U, const T>, int> = 0>
  operator device_span<U>() const& noexcept {
    return view();
  }

  /// For copies and fills of a part. Throws `std::out_of_range`.
  [[nodiscard]] buffer_slice<T> slice(std::size_t offset, std::size_t count) const& {
    return {view().subspan(offset, count), *home()};
  }

  void data() const&& = delete;
  void view() const&& = delete;
  void slice(std::size_t, std::size_t) const&& = delete;
  template <class U, std::enable_if_t<std::is_same_v<U, T> || std::is_same_v<U, const T>, int> = 0>
  operator device_span<U>() const&& = delete;

 private:
  friend class mirrored_buffer<value_type>;
  friend struct detail::buffer_access;
  mirrored_device_view(const detail::mirror_handle& mirror, stream_ref stream)
      : lease_{mirror, detail::use_of<T>, stream} {}

  [[nodiscard]] const detail::buffer_home* home() const noexcept { return &lease_.home(); }

  detail::mirror_lease lease_;
};

VRAMKIT_NAMESPACE_END
