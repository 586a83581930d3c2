#pragma once

#include <vramkit/detail/buffer/optional_pool.hpp>
#include <vramkit/detail/buffer/stream_order.hpp>
#include <vramkit/detail/buffer/transfer_watcher.hpp>
#include <vramkit/detail/ordering/bound_stream.hpp>
#include <vramkit/detail/pool/lanes.hpp>

#include <optional>
#include <stdexcept>
#include <type_traits>
#include <utility>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

/// Where a buffer lives: the pool that it came from, and the stream that orders its use and free.
struct buffer_home {
  /// Present whenever the buffer has elements.
  optional_pool pool;
  bound_stream stream;
  /// Null unless the buffer wants to hear of copies and fills.
  transfer_watcher* watcher = nullptr;
};

inline pool pool_of(const buffer_home& home) {
  if (!home.pool) {
    throw std::logic_error{
        "vramkit: this buffer has no pool, being default-constructed or moved from"};
  }
  return *home.pool;
}

/// Throws if a reset has ended the buffer, and perhaps its stream.
inline located_stream locate_stream(const buffer_home& home) {
  return {context_of(*home.pool).alive(), home.stream.get().get()};
}

/// For memory that no `allocate` on the stream vouches for.
inline void require_stream_of(CUcontext context, stream_ref stream) {
  if (locate_stream(live_handle(stream), context).context != context) {
    throw foreign_stream{};
  }
}

/// Moves `home` to `stream`, which first waits on the GPU for the old stream's work.
inline void rebind(buffer_home& home, stream_ref stream, bool has_memory) {
  bound_stream bound{stream};
  if (has_memory) {
    const located_stream earlier = locate_stream(home);
    const located_stream later{earlier.context, live_handle(stream)};
    if (!is_same_stream(earlier, later)) {
      const relaxed_capture_scope relaxed;
      require_same_capture(earlier, later, "changing a buffer's stream");
      order_after(later, earlier);
    }
  }
  home.stream = std::move(bound);
}

/// A type joins the stream ordering of copies and fills by befriending this and having `home()`.
struct buffer_access {
  template <class Range>
  static auto home(const Range& range, int /*preferred*/) noexcept -> decltype(range.home()) {
    return range.home();
  }
  template <class Range>
  static std::nullptr_t home(const Range& /*range*/, long /*otherwise*/) noexcept {
    return nullptr;
  }
};

/// Null for spans and containers.
template <class Range>
const buffer_home* home_of(const Range& range) noexcept {
  return buffer_access::home(range, 0);
}

template <class Range>
inline constexpr bool has_stream =
    !std::is_null_pointer_v<decltype(buffer_access::home(std::declval<Range&>(), 0))>;

template <class... Ranges>
using if_any_has_stream = std::enable_if_t<(has_stream<Ranges> || ...), int>;

}  // namespace detail
VRAMKIT_NAMESPACE_END
