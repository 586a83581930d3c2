#pragma once

#include <vramkit/detail/driver/check.hpp>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

/// A context that may end while we remember it: after `cudaDeviceReset` its handle comes back, with
/// a new id. Its streams, events and `cuMemAlloc` ranges end with it; mapped pages do not.
class context_ref {
 public:
  /// None, which is never alive.
  context_ref() noexcept = default;
  explicit context_ref(CUcontext handle) : api_{&cuda()}, handle_{handle} {
    check(api_->context_id(handle, &id_), "reading the context's id");
  }

  operator CUcontext() const noexcept { return handle_; }
  [[nodiscard]] unsigned long long id() const noexcept { return id_; }

  /// Here a destructor may call nothing in the driver and take no lock, which a thread that was not
  /// copied may hold.
  [[nodiscard]] bool in_forked_child() const noexcept { return api_ != nullptr && api_->forked; }

  /// False only on proof, since the caller may then give up pages. Takes about 20 ns.
  [[nodiscard]] bool is_alive() const noexcept {
    if (api_ == nullptr || api_->forked) {
      return false;
    }
    unsigned long long now = 0;
    const CUresult result = api_->context_id(handle_, &now);
    return result == CUDA_SUCCESS ? now == id_ : !means_context_ended(result);
  }

  void require_same_process() const {
    if (in_forked_child()) {
      refuse();
    }
  }

  void require_alive() const {
    if (!is_alive()) {
      refuse();
    }
  }

  /// The handle, or an `error` that says why it is no longer usable.
  [[nodiscard]] CUcontext alive() const {
    require_alive();
    return handle_;
  }

  /// A context that was reset stays current, and unusable until somebody retains it.
  static bool has_ended(CUcontext handle) {
    unsigned long long id = 0;
    return means_context_ended(cuda().context_id(handle, &id));
  }

 private:
  static bool means_context_ended(CUresult result) noexcept {
    return result == CUDA_ERROR_CONTEXT_IS_DESTROYED || result == CUDA_ERROR_DEINITIALIZED;
  }
  [[noreturn, gnu::noinline]] void refuse() const {
    if (in_forked_child()) {
      refuse_forked_child();
    }
    throw error{error_cause::device_reset,
                "the device was reset, or its context destroyed, since this pool, buffer or stream "
                "was made. Its memory is gone: make a new one"};
  }

  const cuda_api* api_ = nullptr;
  CUcontext handle_ = nullptr;
  unsigned long long id_ = 0;
};

}  // namespace detail
VRAMKIT_NAMESPACE_END
