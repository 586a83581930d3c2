#pragma once

#include <vramkit/detail/buffer/buffer_home.hpp>
#include <vramkit/detail/buffer/growable_range.hpp>

#include <cstddef>
#include <memory>
#include <stdexcept>
#include <string>
#include <utility>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

/// All of `growable_buffer` that does not depend on the element type.
template <class Lazy>
class growable_storage {
 public:
  growable_storage() noexcept = default;

  growable_storage(std::size_t bytes, std::size_t most_bytes, stream_ref stream, const pool& host)
      : growable_storage{} {  // delegating, so that a failure below runs the destructor
    if (!uses_virtual_memory(pool_backend::automatic, host.device())) {
      throw error{error_cause::unsupported,
                  "device " + std::to_string(host.device()) +
                      " has no virtual memory, which a growable_buffer needs: use a device_buffer, "
                      "whose resize copies"};
    }
    const pool_scope scope{pool_access::state(host)->core()};
    require_stream_of(context_of(host), stream);
    home_ = {host, bound_stream{stream}};
    most_bytes_ = most_bytes;
    pin_this_module();
    range_ = std::make_shared<growable_range<Lazy>>(host, bytes, most_bytes);
    home_.watcher = &range_->uses();
    range_->uses().begin(stream.get());
    resize(bytes);
  }

  growable_storage(const growable_storage&) = delete;
  growable_storage& operator=(const growable_storage&) = delete;
  growable_storage(growable_storage&& other) noexcept { swap(other); }
  growable_storage& operator=(growable_storage&& other) noexcept {
    growable_storage taken{std::move(other)};
    swap(taken);
    return *this;
  }

  ~growable_storage() {
    if (range_) {
      growable_range<Lazy>::close(range_, home_.stream.get());
    }
  }

  void swap(growable_storage& other) noexcept {
    std::swap(home_, other.home_);
    range_.swap(other.range_);
    std::swap(bytes_, other.bytes_);
    std::swap(most_bytes_, other.most_bytes_);
  }

  [[nodiscard]] void* data() const noexcept {
    return range_ ? to_pointer(range_->address()) : nullptr;
  }
  [[nodiscard]] std::size_t bytes() const noexcept { return bytes_; }
  [[nodiscard]] const buffer_home& home() const noexcept { return home_; }

  void resize(std::size_t bytes) {
    if (!range_) {
      if (bytes == 0) {
        return;
      }
      throw std::logic_error{
          "vramkit: this growable_buffer has no address to grow at, being default-constructed or "
          "moved from. Assign it one that was made with a stream"};
    }
    if (bytes > most_bytes_) {
      throw std::length_error{"vramkit: a growable_buffer cannot grow to " + format_bytes(bytes) +
                              ": with_max_size gave it " + format_bytes(most_bytes_)};
    }
    range_->resize(bytes, home_.stream.get());
    bytes_ = bytes;
  }

  void set_stream(stream_ref stream) {
    if (range_) {
      require_stream_of(range_->uses().context().alive(), stream);
    }
    rebind(home_, stream, range_ && range_->held_bytes() != 0);
  }

  void declare_use(stream_ref stream) const {
    if (range_) {
      range_->uses().declare(stream);
    }
  }

 private:
  buffer_home home_;
  std::shared_ptr<growable_range<Lazy>> range_;
  std::size_t bytes_ = 0;
  std::size_t most_bytes_ = 0;
};

}  // namespace detail
VRAMKIT_NAMESPACE_END
