#pragma once

#include <vramkit/detail/buffer/fill_bytes.hpp>
#include <vramkit/detail/buffer/range_traits.hpp>
#include <vramkit/types/stream_ref.hpp>

#include <memory>
#include <optional>

// The destination is a buffer, a slice of one or a `device_span`. Streams work as in copy.hpp.
VRAMKIT_NAMESPACE_BEGIN

/// Sets every element to `value`, and waits for it.
template <class Destination, detail::if_writable_device_range<Destination> = 0>
void fill(Destination&& destination, const detail::element_of<Destination>& value,
          stream_ref stream) {
  detail::fill_all(destination, std::addressof(value), {detail::completion::blocking, stream});
}

template <class Destination, detail::if_writable_device_range<Destination> = 0,
          detail::if_any_has_stream<Destination> = 0>
void fill(Destination&& destination, const detail::element_of<Destination>& value) {
  detail::fill_all(destination, std::addressof(value),
                   {detail::completion::blocking, std::nullopt});
}

/// Queues the fill. `value` is read before the call returns.
template <class Destination, detail::if_writable_device_range<Destination> = 0>
void fill_async(Destination&& destination, const detail::element_of<Destination>& value,
                stream_ref stream) {
  detail::fill_all(destination, std::addressof(value), {detail::completion::queued, stream});
}

template <class Destination, detail::if_writable_device_range<Destination> = 0,
          detail::if_any_has_stream<Destination> = 0>
void fill_async(Destination&& destination, const detail::element_of<Destination>& value) {
  detail::fill_all(destination, std::addressof(value), {detail::completion::queued, std::nullopt});
}

VRAMKIT_NAMESPACE_END
