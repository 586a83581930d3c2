#pragma once

#include <vramkit/detail/buffer/copy_bytes.hpp>
#include <vramkit/detail/buffer/range_traits.hpp>
#include <vramkit/host_span.hpp>
#include <vramkit/types/pitched_region.hpp>
#include <vramkit/types/stream_ref.hpp>

#include <optional>

// Either side of a copy is a buffer, a slice of one, a span or a contiguous host container, with
// the same element type. The stream may be left out if a side is a buffer or slice: it is then the
// destination's, else the source's. Whichever stream runs it, a copy keeps its place in the stream
// of each buffer that it touches. A bad size or an overlap throws before anything is queued.
//
// The forwarding references only tell temporaries from named objects; nothing is moved from.
VRAMKIT_NAMESPACE_BEGIN

/// Copies between ranges of equal size, and waits for it.
template <class Source, class Destination,
          detail::if_same_elements_and_writable<Source, Destination> = 0>
void copy(Source&& source, Destination&& destination, stream_ref stream) {
  detail::copy_all(source, destination, {detail::completion::blocking, stream});
}

template <class Source, class Destination,
          detail::if_same_elements_and_writable<Source, Destination> = 0,
          detail::if_any_has_stream<Source, Destination> = 0>
void copy(Source&& source, Destination&& destination) {
  detail::copy_all(source, destination, {detail::completion::blocking, std::nullopt});
}

/// Queues the copy. Host memory must stay valid, and a source unchanged, until it has run.
template <class Source, class Destination,
          detail::if_same_elements_and_writable<Source, Destination> = 0,
          detail::if_not_temporary<Source> = 0>
void copy_async(Source&& source, Destination&& destination, stream_ref stream) {
  detail::copy_all(source, destination, {detail::completion::queued, stream});
}

template <class Source, class Destination,
          detail::if_same_elements_and_writable<Source, Destination> = 0,
          detail::if_not_temporary<Source> = 0, detail::if_any_has_stream<Source, Destination> = 0>
void copy_async(Source&& source, Destination&& destination) {
  detail::copy_all(source, destination, {detail::completion::queued, std::nullopt});
}

/// Copies a rectangle that starts at the first element of each side, and waits for it.
template <class Source, class Destination,
          detail::if_same_elements_and_writable<Source, Destination> = 0>
void copy_2d(Source&& source, Destination&& destination, const pitched_region& region,
             stream_ref stream) {
  detail::copy_region(source, destination, region, {detail::completion::blocking, stream});
}

template <class Source, class Destination,
          detail::if_same_elements_and_writable<Source, Destination> = 0,
          detail::if_any_has_stream<Source, Destination> = 0>
void copy_2d(Source&& source, Destination&& destination, const pitched_region& region) {
  detail::copy_region(source, destination, region, {detail::completion::blocking, std::nullopt});
}

/// Queues the copy of a rectangle, on the terms of `copy_async`.
template <class Source, class Destination,
          detail::if_same_elements_and_writable<Source, Destination> = 0,
          detail::if_not_temporary<Source> = 0>
void copy_2d_async(Source&& source, Destination&& destination, const pitched_region& region,
                   stream_ref stream) {
  detail::copy_region(source, destination, region, {detail::completion::queued, stream});
}

template <class Source, class Destination,
          detail::if_same_elements_and_writable<Source, Destination> = 0,
          detail::if_not_temporary<Source> = 0, detail::if_any_has_stream<Source, Destination> = 0>
void copy_2d_async(Source&& source, Destination&& destination, const pitched_region& region) {
  detail::copy_region(source, destination, region, {detail::completion::queued, std::nullopt});
}

VRAMKIT_NAMESPACE_END
