#pragma once

#include <vramkit/detail/buffer/device_storage.hpp>
#include <vramkit/detail/buffer/pinned_storage.hpp>
#include <vramkit/detail/buffer/use_marks.hpp>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <mutex>
#include <stdexcept>
#include <string>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

/// What a mirrored buffer and its views share: the two copies, which of them is stale, and who is
/// using them. The lock is held while a transfer is queued, and never across a wait.
template <class Lazy>
class mirror {
 public:
  mirror(std::size_t bytes, stream_ref stream, const pool& source)
      : context_{context_of(source)},
        host_{bytes, outside_capture({context_, live_handle(stream)}, bytes).context},
        device_{bytes, granule_bytes, {source, bound_stream{stream}}} {
    pin_this_module();
    if (bytes != 0) {
      host_.keep_out_of_graphs();
      // The block's last owner may still have work on that stream.
      device_uses_.add(locate_stream(home()), use_kind::write);
    }
  }
  mirror(const mirror&) = delete;
  mirror& operator=(const mirror&) = delete;

  ~mirror() {
    if (bytes() == 0 || !context_.is_alive()) {
      return;
    }
    const bool ordered = insist([&] {
      const located_stream stream = locate_stream(home());
      const context_scope scope{context_};
      if (accepts_events(stream.handle)) {
        device_uses_.order_before(stream, use_kind::write);
      } else {
        device_uses_.wait(use_kind::write);
      }
    });
    if (!ordered) {
      device_.abandon();
    }
  }

  [[nodiscard]] std::size_t bytes() const noexcept { return host_.bytes(); }
  [[nodiscard]] void* host_data() const noexcept { return host_.data(); }
  [[nodiscard]] void* device_data() const noexcept { return device_.data(); }
  [[nodiscard]] const buffer_home& home() const noexcept { return device_.home(); }
  [[nodiscard]] std::size_t uploads() const noexcept { return uploads_; }
  [[nodiscard]] std::size_t downloads() const noexcept { return downloads_; }

  void declare_use(stream_ref stream) const {
    device_.declare_use(stream);
    host_.declare_use(stream, context_);
  }

  void open_on_host(use_kind kind) {
    context_.require_alive();
    {
      const std::lock_guard lock{mutex_};
      refuse_conflict(kind);
      device_uses_.require_intact(kind);
      if (stale_ == side::host) {
        const located_stream stream = outside_capture(locate_stream(home()), bytes());
        transfer(device_uses_, device_data(), host_.copies(), host_data(), stream);
        ++downloads_;
      }
      enter(kind, side::device);
    }
    try {
      host_.copies().wait(kind);
    } catch (...) {
      leave();
      throw;
    }
  }

  void open_on_device(use_kind kind, stream_ref on) {
    context_.require_alive();
    require_stream_of(context_, on);
    const located_stream stream = outside_capture({context_, on.get()}, bytes());
    const std::lock_guard lock{mutex_};
    refuse_conflict(kind);
    if (stale_ == side::device) {
      transfer(host_.copies(), host_data(), device_uses_, device_data(), stream);
      ++uploads_;
    } else {
      device_uses_.order_before(stream, kind);
    }
    enter(kind, side::host);
  }

  /// `on` is unbound for a view on the host.
  void close(use_kind kind, const bound_stream& on) noexcept {
    if (context_.is_alive()) {
      if (on.is_bound()) {
        device_uses_.add({context_, on.get().get()}, kind);
      }
      leave();
    }
  }

 private:
  enum class side : std::uint8_t { neither, host, device };

  static located_stream outside_capture(located_stream stream, std::size_t bytes) {
    if (bytes != 0) {
      refuse_capture(stream, "using a mirrored buffer",
                     "It could not tell when the graph runs, and would serve stale data: open the "
                     "view before the capture, launch the graph on the view's stream, and keep the "
                     "view open around the launches");
    }
    return stream;
  }

  void transfer(use_marks<Lazy>& source_uses, const void* source, use_marks<Lazy>& target_uses,
                void* target, located_stream stream) const {
    const context_scope scope{context_};
    const relaxed_capture_scope relaxed;
    source_uses.order_before(stream, use_kind::read);
    target_uses.order_before(stream, use_kind::write);
    enqueue_copy(address_of(source), address_of(target), bytes(), stream.handle);
    source_uses.add(stream, use_kind::read);
    target_uses.add(stream, use_kind::write);
  }

  void refuse_conflict(use_kind kind) const {
    if (open_views_ != 0 && (writing_ || kind == use_kind::write)) {
      throw std::logic_error{
          std::string{"vramkit: a mirrored buffer cannot be "} +
          (kind == use_kind::write ? "written" : "read") + " while it has " +
          (writing_ ? "a write view" : std::to_string(open_views_) + " read view(s)") +
          " open, which would serve stale data. End that view's scope first"};
    }
  }

  /// The side that the view is on has just been brought up to date.
  void enter(use_kind kind, side other) noexcept {
    ++open_views_;
    writing_ = kind == use_kind::write;
    stale_ = writing_ || stale_ == other ? other : side::neither;
  }

  void leave() noexcept {
    const std::lock_guard lock{mutex_};
    --open_views_;
  }

  context_ref context_;
  pinned_storage<Lazy> host_;
  device_storage device_;
  use_marks<Lazy> device_uses_;
  std::mutex mutex_;
  side stale_ = side::neither;
  std::size_t open_views_ = 0;
  bool writing_ = false;
  std::atomic<std::size_t> uploads_{0};
  std::atomic<std::size_t> downloads_{0};
};

}  // namespace detail
VRAMKIT_NAMESPACE_END
