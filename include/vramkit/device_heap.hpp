#pragma once

#include <vramkit/detail/common_types.hpp>

#include <cstddef>
#include <optional>

VRAMKIT_NAMESPACE_BEGIN

/// Takes the heap behind in-kernel `malloc` and `new`, now and for the life of the context. Asking
/// again for no more than was granted is harmless. It may wait for running kernels.
///
/// Throws `out_of_memory`, or an `error` whose cause is `heap_too_late` or `heap_clamped`.
device_heap reserve_device_heap(std::size_t bytes, std::optional<int> device = {});

VRAMKIT_NAMESPACE_END

#if VRAMKIT_HAS_DEFINITIONS
#include <vramkit/detail/ledger/heap_reservation.hpp>
#include <vramkit/detail/report/ledgers.hpp>

#include <stdexcept>
#include <string>

VRAMKIT_NAMESPACE_BEGIN

VRAMKIT_DEFINITION device_heap reserve_device_heap(std::size_t bytes, std::optional<int> device) {
  if (bytes == 0) {
    throw std::invalid_argument("vramkit: an in-kernel heap cannot be 0 bytes");
  }
  if (bytes > detail::max_request_bytes) {
    throw std::length_error("vramkit: size overflow: an in-kernel heap of " +
                            std::to_string(bytes) + " bytes");
  }
  detail::device_ledger& ledger = detail::ledger_of(device);
  const detail::context_scope scope{ledger.context()};
  const detail::relaxed_capture_scope relaxed;
  return detail::reserve_heap(ledger, bytes);
}

VRAMKIT_NAMESPACE_END
#endif
