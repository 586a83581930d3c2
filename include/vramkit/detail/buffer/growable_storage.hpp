#pragma once

#include <vramkit/detail/buffer/buffer_home.hpp>

#include <cstddef>
#include <memory>
#include <utility>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

class growable_range;

/// Owns a growable range: all of `growable_buffer` that does not depend on the element type. Like
/// the buffer, it has no lock.
class growable_storage {
 public:
  growable_storage() noexcept = default;
  growable_storage(std::size_t bytes, std::size_t most_bytes, stream_ref stream, const pool& host);
  growable_storage(const growable_storage&) = delete;
  growable_storage& operator=(const growable_storage&) = delete;
  growable_storage(growable_storage&& other) noexcept { swap(other); }
  growable_storage& operator=(growable_storage&& other) noexcept {
    growable_storage taken{std::move(other)};
    swap(taken);
    return *this;
  }
  ~growable_storage();

  void swap(growable_storage& other) noexcept {
    std::swap(home_, other.home_);
    range_.swap(other.range_);
    std::swap(data_, other.data_);
    std::swap(bytes_, other.bytes_);
    std::swap(most_bytes_, other.most_bytes_);
  }

  [[nodiscard]] void* data() const noexcept { return data_; }
  [[nodiscard]] std::size_t bytes() const noexcept { return bytes_; }
  [[nodiscard]] const buffer_home& home() const noexcept { return home_; }

  void resize(std::size_t bytes);
  void set_stream(stream_ref stream);
  void declare_use(stream_ref stream) const;

 private:
  buffer_home home_;
  std::shared_ptr<growable_range> range_;
  void* data_ = nullptr;
  std::size_t bytes_ = 0;
  std::size_t most_bytes_ = 0;
};

}  // namespace detail
VRAMKIT_NAMESPACE_END

#if VRAMKIT_HAS_DEFINITIONS
#include <vramkit/detail/buffer/growable_range.hpp>
#include <vramkit/detail/buffer/transfer.hpp>

#include <stdexcept>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

// Delegating, so that a failure runs the destructor.
VRAMKIT_DEFINITION growable_storage::growable_storage(std::size_t bytes, std::size_t most_bytes,
                                                      stream_ref stream, const pool& host)
    : growable_storage{} {
  require_virtual_memory(host.device(), "a growable_buffer",
                         "use a device_buffer, whose resize copies");
  const slow_scope scope{context_of(host)};
  require_stream_of(context_of(host), stream);
  home_ = {host, bound_stream{stream}};
  most_bytes_ = most_bytes;
  pin_this_module();
  range_ = std::make_shared<growable_range>(*pool_access::core(host), bytes, most_bytes);
  data_ = to_pointer(range_->pages().address());
  home_.watcher = &range_->pages();
  if (feeds_a_graph(stream.get())) {
    range_->pages().uses().begin_in_capture(stream.get());
  }
  resize(bytes);
}

VRAMKIT_DEFINITION growable_storage::~growable_storage() {
  if (range_) {
    growable_range::close(range_, home_.stream.get());
  }
}

VRAMKIT_DEFINITION void growable_storage::resize(std::size_t bytes) {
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

VRAMKIT_DEFINITION void growable_storage::set_stream(stream_ref stream) {
  if (range_) {
    require_stream_of(context_of(*home_.pool).alive(), stream);
    if (range_->pages().bytes() != 0) {
      follow_home(home_, stream);
    }
  }
  home_.stream = bound_stream{stream};
}

VRAMKIT_DEFINITION void growable_storage::declare_use(stream_ref stream) const {
  if (range_) {
    context_of(*home_.pool).require_alive();
    range_->pages().uses().declare(stream);
  }
}

}  // namespace detail
VRAMKIT_NAMESPACE_END
#endif
