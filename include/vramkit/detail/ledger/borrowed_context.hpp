#pragma once

#include <vramkit/detail/driver/context.hpp>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

/// The calling thread's context if it is on the device, else null.
inline CUcontext current_context_on(int device) {
  CUcontext current = current_context();
  return current != nullptr && resolve_device({}) == device && !context_ref::has_ended(current)
             ? current
             : nullptr;
}

inline bool primary_context_exists(int device) {
  unsigned flags = 0;
  int active = 0;
  check(cuda().primary_context_state(device, &flags, &active), "looking for the device's context");
  return active != 0;
}

/// A context that the device already has: it is neither created nor kept alive afterwards.
class borrowed_context : immovable {
 public:
  explicit borrowed_context(int device) : device_{device}, context_{current_context_on(device)} {
    if (context_ == nullptr && primary_context_exists(device)) {
      check(api_->primary_context_retain(&context_, device), "entering the device's context");
      retained_ = true;
    }
  }
  ~borrowed_context() {
    if (retained_) {
      api_->primary_context_release(device_);
    }
  }

  /// Null if there is none.
  [[nodiscard]] CUcontext get() const noexcept { return context_; }

 private:
  const cuda_api* api_ = &cuda();
  int device_;
  CUcontext context_;
  bool retained_ = false;
};

}  // namespace detail
VRAMKIT_NAMESPACE_END
