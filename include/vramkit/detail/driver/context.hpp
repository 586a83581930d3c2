#pragma once

#include <vramkit/detail/driver/context_ref.hpp>

#include <optional>
#include <string>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

inline CUcontext current_context() {
  CUcontext context = nullptr;
  check(cuda().context_current(&context), "reading the current context");
  return context;
}

inline int device_count() {
  int count = 0;
  check(cuda().device_count(&count), "counting devices");
  return count;
}

/// The device asked for, else the current context's, else 0. Creates no context.
inline int resolve_device(std::optional<int> device) {
  if (!device && current_context() != nullptr) {
    CUdevice current = 0;
    check(cuda().context_device(&current), "reading the current device");
    return current;
  }
  const int count = device_count();
  const int ordinal = device.value_or(0);
  if (ordinal < 0 || ordinal >= count) {
    throw error{error_cause::no_device, concat({"no CUDA device ", std::to_string(ordinal),
                                                ": this process sees ", std::to_string(count)})};
  }
  return ordinal;
}

inline int device_attribute(int device, CUdevice_attribute attribute) {
  int value = 0;
  check(cuda().device_attribute(&value, attribute, device), "reading a device attribute");
  return value;
}

/// Makes a context current, and restores the caller's afterwards.
class context_scope : immovable {
 public:
  explicit context_scope(CUcontext context) : pushed_{current_context() != context} {
    if (pushed_) {
      check(cuda().context_push(context), "entering the device's context");
    }
  }
  ~context_scope() {
    if (pushed_) {
      CUcontext popped = nullptr;
      api_->context_pop(&popped);
    }
  }

 private:
  const cuda_api* api_ = &cuda();
  bool pushed_;
};

/// Lets this thread query events and allocate without ruining another thread's graph capture.
class relaxed_capture_scope : immovable {
 public:
  relaxed_capture_scope() {
    check(api_->exchange_capture_mode(&mode_), "setting the thread's capture mode");
  }
  ~relaxed_capture_scope() { api_->exchange_capture_mode(&mode_); }

 private:
  const cuda_api* api_ = &cuda();
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

/// What every slow path needs around it. Throws if the context has ended.
class slow_scope {
 public:
  explicit slow_scope(const context_ref& context) : context_{context.alive()} {}

 private:
  context_scope context_;
  relaxed_capture_scope relaxed_;
};

}  // namespace detail
VRAMKIT_NAMESPACE_END
