#pragma once

#include <vramkit/detail/driver/context.hpp>

#include <memory>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

/// A reset has already destroyed its context's events.
struct event_deleter {
  decltype(cuda_api::event_destroy) destroy = nullptr;
  context_ref context;

  void operator()(CUevent event) const noexcept {
    if (context.is_alive()) {
      destroy(event);
    }
  }
};
using unique_event = std::unique_ptr<CUevent_st, event_deleter>;

/// An event of the current context, without timing.
inline unique_event create_event() {
  const event_deleter deleter{cuda().event_destroy, context_ref{current_context()}};
  CUevent event = nullptr;
  check(cuda().event_create(&event, CU_EVENT_DISABLE_TIMING), "creating an event");
  return {event, deleter};
}

/// Needs a `relaxed_capture_scope`.
inline bool has_completed(CUevent event) {
  const CUresult result = cuda().event_query(event);
  if (result == CUDA_ERROR_NOT_READY) {
    return false;
  }
  check(result, "querying an event");
  return true;
}

}  // namespace detail
VRAMKIT_NAMESPACE_END
