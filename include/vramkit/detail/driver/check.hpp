#pragma once

#include <vramkit/detail/driver/cuda_api.hpp>
#include <vramkit/detail/insist.hpp>

#include <string>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

/// Errors that a kernel leaves behind: every later call in its context returns them.
inline bool is_kernel_fault(CUresult result) noexcept {
  switch (result) {
    case CUDA_ERROR_ILLEGAL_ADDRESS:
    case CUDA_ERROR_LAUNCH_TIMEOUT:
    case CUDA_ERROR_ASSERT:
    case CUDA_ERROR_HARDWARE_STACK_ERROR:
    case CUDA_ERROR_ILLEGAL_INSTRUCTION:
    case CUDA_ERROR_MISALIGNED_ADDRESS:
    case CUDA_ERROR_INVALID_ADDRESS_SPACE:
    case CUDA_ERROR_INVALID_PC:
    case CUDA_ERROR_LAUNCH_FAILED:
      return true;
    default:
      return false;
  }
}

[[noreturn, gnu::cold]] inline void throw_driver_error(CUresult result, const char* action) {
  const std::string reason = describe_result(cuda(), result);
  if (is_kernel_fault(result)) {
    throw error{error_cause::earlier_fault,
                concat({"an earlier kernel faulted (", reason, ") and left the context unusable. ",
                        "This came to light while ", action,
                        ", which is not the cause. Run compute-sanitizer to find the kernel"}),
                result};
  }
  if (result == CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED ||
      result == CUDA_ERROR_STREAM_CAPTURE_INVALIDATED ||
      result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT) {
    throw error{error_cause::capturing,
                concat({action, " failed because of a graph capture: ", reason}), result};
  }
  throw error{error_cause::driver_call, concat({action, " failed: ", reason}), result};
}

/// Calls `step`, and says whether an `error` of that cause ended it. Any other passes on.
template <class Step>
bool fails_from(error_cause cause, const Step& step) {
  try {
    step();
    return false;
  } catch (const error& failure) {
    if (failure.cause() != cause) {
      throw;
    }
    return true;
  }
}

/// `action` reads as "copying to the device".
inline void check(CUresult result, const char* action) {
  if (result != CUDA_SUCCESS) {
    throw_driver_error(result, action);
  }
}

/// `insist` for one driver call that gives something back, where a failure would block its reuse.
template <class Call>
bool insist_on_call(const Call& call) noexcept {
  return insist([&] { check(call(), "giving something back to the driver"); });
}

}  // namespace detail
VRAMKIT_NAMESPACE_END
