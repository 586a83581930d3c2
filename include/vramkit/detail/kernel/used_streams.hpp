#pragma once

#include <vramkit/detail/driver/owned_stream.hpp>
#include <vramkit/types/stream_ref.hpp>

#include <memory>
#include <mutex>
#include <set>

VRAMKIT_NAMESPACE_BEGIN
namespace detail::kernel {

/// The streams whose kernels may use a heap. Their work is queued after the library last sees
/// them, so no event can cover it, and a plain handle may be dead by the time of a wait. Only a
/// `vramkit::stream` can be kept and waited for alone; any other means the whole context.
class used_streams {
 public:
  void add(stream_ref stream) {
    const owned_stream* owner = stream_access::owner(stream);
    const std::lock_guard lock{mutex_};
    // A graph can be launched on any stream.
    whole_context_ = whole_context_ || owner == nullptr || is_capturing(*owner, true);
    if (!whole_context_) {
      kept_.insert(owner->shared_from_this());
      whole_context_ = kept_.size() > most_kept;
    }
    if (whole_context_) {
      kept_.clear();
    }
  }

  void add_unknown() { add(CU_STREAM_LEGACY); }

  /// Needs the context to be current. Refuses to wait for a stream that has begun to capture.
  [[nodiscard]] CUresult synchronize() const {
    std::unique_lock lock{mutex_};
    const bool whole_context = whole_context_;
    const auto kept = kept_;
    lock.unlock();
    for (const auto& stream : kept) {
      const CUresult result = is_capturing(*stream, false)
                                  ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED
                                  : cuda().stream_synchronize(stream->handle());
      if (result != CUDA_SUCCESS) {
        return result;
      }
    }
    return whole_context ? cuda().context_synchronize() : CUDA_SUCCESS;
  }

 private:
  static constexpr std::size_t most_kept = 64;

  /// A failed call, as after a kernel's fault, counts as `otherwise`.
  static bool is_capturing(const owned_stream& stream, bool otherwise) {
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    return cuda().stream_is_capturing(stream.handle(), &status) == CUDA_SUCCESS
               ? status != CU_STREAM_CAPTURE_STATUS_NONE
               : otherwise;
  }

  mutable std::mutex mutex_;
  std::set<std::shared_ptr<const owned_stream>> kept_;
  bool whole_context_ = false;
};

}  // namespace detail::kernel
VRAMKIT_NAMESPACE_END
