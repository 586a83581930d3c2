#pragma once

#include <vramkit/detail/driver/check.hpp>

#include <memory>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

struct event_deleter {
  decltype(cuda_api::event_destroy) destroy = nullptr;
  void operator()(CUevent event) const noexcept { destroy(event); }
};

using unique_event = std::unique_ptr<CUevent_st, event_deleter>;

/// An event of the current context, without timing.
inline unique_event create_event() {
  CUevent event = nullptr;
  check(cuda().event_create(&event, CU_EVENT_DISABLE_TIMING), "creating an event");
  return unique_event{event, event_deleter{cuda().event_destroy}};
}

}  // namespace detail
VRAMKIT_NAMESPACE_END
