#pragma once

#include <vramkit/buffer_slice.hpp>
#include <vramkit/copy.hpp>
#include <vramkit/detail/buffer/device_storage.hpp>
#include <vramkit/device_span.hpp>
#include <vramkit/fill.hpp>
#include <vramkit/host_span.hpp>
#include <vramkit/pool.hpp>

#include <array>
#include <cstddef>
#include <initializer_list>
#include <new>
#include <stdexcept>
#include <type_traits>
#include <utility>
#include <vector>

VRAMKIT_NAMESPACE_BEGIN

/// An owning array in device memory. It is allocated, used and freed in the order of its stream,
/// and only `from_host`, `to_host` and `element` wait for that stream. It keeps its pool and a
/// `vramkit::stream` alive; a plain `cudaStream_t` must outlive it.
template <class T>
class device_buffer {
  static_assert(std::is_trivially_copyable_v<T>, "elements are copied as bytes");
  static_assert(std::is_same_v<T, std::decay_t<T>>,
                "the element type may be neither const nor a C array: use a const buffer, or a "
                "struct that holds the array");

 public:
  using value_type = T;

  /// Empty, with neither stream nor pool, as is a buffer that was moved from. Needs no driver.
  device_buffer() noexcept = default;

  /// Uninitialised. `device_buffer<float>(n, 0)` is on stream 0; see `filled` for zeros.
  device_buffer(std::size_t size, stream_ref stream, const vramkit::pool& pool = default_pool())
      : storage_{bytes_for(size), alignment, {pool, detail::bound_stream{stream}}} {}

  [[nodiscard]] static device_buffer filled(std::size_t size, const T& value, stream_ref stream,
                                            const vramkit::pool& pool = default_pool()) {
    device_buffer buffer(size, stream, pool);
    vramkit::fill_async(buffer, value);
    return buffer;
  }

  /// Takes a contiguous container or a `host_span`. Waits, so `values` may then change or go.
  template <class Range, detail::if_same_elements_and_writable<const Range&, device_span<T>> = 0>
  [[nodiscard]] static device_buffer from_host(const Range& values, stream_ref stream,
                                               const vramkit::pool& pool = default_pool()) {
    device_buffer buffer(std::size(values), stream, pool);
    vramkit::copy(values, buffer);
    return buffer;
  }

  [[nodiscard]] static device_buffer from_host(std::initializer_list<T> values, stream_ref stream,
                                               const vramkit::pool& pool = default_pool()) {
    return from_host(host_span<const T>{values.begin(), values.size()}, stream, pool);
  }

  device_buffer(const device_buffer&) = delete;  // Say clone(), or pass view() to a kernel.
  device_buffer& operator=(const device_buffer&) = delete;
  device_buffer(device_buffer&&) noexcept = default;
  device_buffer& operator=(device_buffer&&) noexcept = default;
  ~device_buffer() = default;

  void swap(device_buffer& other) noexcept { storage_.swap(other.storage_); }
  friend void swap(device_buffer& a, device_buffer& b) noexcept { a.swap(b); }

  /// A copy, by default on the same stream and pool. The original may change or go at once.
  [[nodiscard]] device_buffer clone() const { return clone_to(*home()); }
  [[nodiscard]] device_buffer clone(stream_ref stream) const {
    return clone_to({home()->pool, detail::bound_stream{stream}});
  }
  [[nodiscard]] device_buffer clone(stream_ref stream, const vramkit::pool& pool) const {
    return clone_to({pool, detail::bound_stream{stream}});
  }

  /// Moves the contents to a block of the new size; new elements are uninitialised.
  void resize(std::size_t size) { storage_.resize(bytes_for(size), alignment); }

  /// Binds the buffer to `stream`, which first waits on the GPU for the old stream's work.
  void set_stream(stream_ref stream) { storage_.set_stream(stream); }

  /// The legacy default stream if the buffer has none, or has another thread's default stream.
  [[nodiscard]] stream_ref stream() const noexcept { return home()->stream.get(); }

  [[nodiscard]] vramkit::pool pool() const {
    if (const auto& known = home()->pool) {
      return *known;
    }
    throw std::logic_error{
        "vramkit: this buffer has no pool, being default-constructed or moved from"};
  }

  [[nodiscard]] std::size_t size() const noexcept { return storage_.bytes() / sizeof(T); }
  [[nodiscard]] std::size_t size_bytes() const noexcept { return storage_.bytes(); }
  [[nodiscard]] bool empty() const noexcept { return storage_.bytes() == 0; }

  /// Device pointers, all of them: the host must not read through them.
  [[nodiscard]] T* data() noexcept { return static_cast<T*>(storage_.data()); }
  [[nodiscard]] const T* data() const noexcept { return static_cast<const T*>(storage_.data()); }
  [[nodiscard]] T* begin() noexcept { return data(); }
  [[nodiscard]] const T* begin() const noexcept { return data(); }
  [[nodiscard]] T* end() noexcept { return data() + size(); }
  [[nodiscard]] const T* end() const noexcept { return data() + size(); }

  /// For kernels.
  [[nodiscard]] device_span<T> view() & noexcept { return {data(), size()}; }
  [[nodiscard]] device_span<const T> view() const& noexcept { return {data(), size()}; }
  operator device_span<T>() & noexcept { return view(); }
  operator device_span<const T>() const& noexcept { return view(); }

  /// For copies and fills of a part. Throws `std::out_of_range`.
  [[nodiscard]] buffer_slice<T> slice(std::size_t offset, std::size_t count) & {
    return {view().subspan(offset, count), *home()};
  }
  [[nodiscard]] buffer_slice<const T> slice(std::size_t offset, std::size_t count) const& {
    return {view().subspan(offset, count), *home()};
  }

  // A view of a temporary would point to freed memory.
  void view() const&& = delete;
  void slice(std::size_t, std::size_t) const&& = delete;
  operator device_span<const T>() const&& = delete;

  /// Reads one element. Throws `std::out_of_range`.
  [[nodiscard]] T element(std::size_t index) const {
    // Raw bytes, since T may have no default constructor.
    alignas(T) std::array<std::byte, sizeof(T)> bytes{};
    vramkit::copy(slice(index, 1), host_span<T>{reinterpret_cast<T*>(bytes.data()), 1});
    return *std::launder(reinterpret_cast<T*>(bytes.data()));
  }

  /// For `bool`, or a `T` with no default constructor, `copy` to memory of your own instead.
  template <class Vector = std::vector<T>>
  [[nodiscard]] Vector to_host() const {
    Vector values(size());
    vramkit::copy(*this, values);
    return values;
  }

 private:
  friend struct detail::buffer_access;

  static constexpr std::size_t alignment = alignof(T) > 256 ? alignof(T) : 256;
  static std::size_t bytes_for(std::size_t size) { return detail::checked_bytes(size, sizeof(T)); }

  [[nodiscard]] const detail::buffer_home* home() const noexcept { return &storage_.home(); }

  [[nodiscard]] device_buffer clone_to(detail::buffer_home home) const {
    device_buffer result;
    result.storage_ = storage_.duplicate(size_bytes(), alignment, std::move(home));
    return result;
  }

  detail::device_storage storage_;
};

VRAMKIT_NAMESPACE_END
