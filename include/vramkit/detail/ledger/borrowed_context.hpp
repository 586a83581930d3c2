#pragma once

#include <vramkit/detail/driver/context.hpp>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

/// The calling thread's context if it is on the device, else null.
inline CUcontext current_context_on(int device) {
  CUcontext current = current_context();
  return current != nullptr && resolve_device({}) == device ? current : nullptr;
}

inline bool primary_context_exists(int device) {
  unsigned flags = 0;
  int active = 0;
  check(cuda().primary_context_state(device, &flags, &active), "looking for the device's context");
  return active != 0;
}

/// A context that the device already has: none is created.
class borrowed_context {
 public:
  explicit borrowed_context(int device) : context_{current_context_on(device)} {
    if (context_ == nullptr && primary_context_exists(device)) {
      check(cuda().primary_context_retain(&context_, device), "entering the device's context");
    }
  }

  /// Null if there is none.
  [[nodiscard]] CUcontext get() const noexcept { return context_; }

 private:
  CUcontext context_;
};

}  // namespace detail
VRAMKIT_NAMESPACE_END
