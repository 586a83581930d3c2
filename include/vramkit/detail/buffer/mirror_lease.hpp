#pragma once

#include <vramkit/detail/buffer/lazy.hpp>
#include <vramkit/detail/buffer/mirror.hpp>

#include <cstddef>
#include <memory>
#include <type_traits>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

/// Null in a buffer that was moved from.
template <class T>
using mirror_handle = std::shared_ptr<mirror<lazy<T>>>;

template <class T>
inline constexpr use_kind use_of = std::is_const_v<T> ? use_kind::read : use_kind::write;

/// One open view of a mirror. That of an empty one does nothing.
template <class Lazy>
class mirror_lease {
 public:
  using handle = std::shared_ptr<mirror<Lazy>>;

  mirror_lease(const handle& of, use_kind kind) : mirror_{unless_empty(of)}, kind_{kind} {
    if (mirror_) {
      mirror_->open_on_host(kind);
      data_ = mirror_->host_data();
    }
  }

  mirror_lease(const handle& of, use_kind kind, stream_ref stream)
      : mirror_{unless_empty(of)}, kind_{kind}, home_{{}, bound_stream{stream}} {
    if (mirror_) {
      mirror_->open_on_device(kind, stream);
      data_ = mirror_->device_data();
      home_.pool = mirror_->home().pool;
    }
  }

  mirror_lease(const mirror_lease&) = delete;
  mirror_lease& operator=(const mirror_lease&) = delete;
  ~mirror_lease() {
    if (mirror_) {
      mirror_->close(kind_, home_.stream);
    }
  }

  [[nodiscard]] void* data() const noexcept { return data_; }
  [[nodiscard]] std::size_t bytes() const noexcept { return mirror_ ? mirror_->bytes() : 0; }
  /// For a view on the device: copies treat it as a buffer on the view's stream.
  [[nodiscard]] const buffer_home& home() const noexcept { return home_; }

 private:
  static handle unless_empty(const handle& of) noexcept {
    return of && of->bytes() != 0 ? of : nullptr;
  }

  handle mirror_;
  use_kind kind_;
  buffer_home home_;
  void* data_ = nullptr;
};

}  // namespace detail
VRAMKIT_NAMESPACE_END
