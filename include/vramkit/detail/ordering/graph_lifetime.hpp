#pragma once

#include <vramkit/detail/driver/context.hpp>
#include <vramkit/detail/process_wide.hpp>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

/// Says when a captured graph can no longer run: it, its clones and their executables have been
/// destroyed, and their last launch has ended. The driver tells us through a user object. Owns
/// that object until the graph takes it. Only an atomic changes once it is shared, so it has no
/// lock.
class graph_lifetime {
 public:
  /// Owns each lifetime until the driver has called back. Its lock guards the list.
  struct registry {
    static constexpr const char* process_key = "graph_lifetimes";
    std::mutex mutex;
    std::vector<std::shared_ptr<const graph_lifetime>> known;
    std::atomic<std::uint64_t> ended{0};
  };

  /// That of the capture that `stream` is part of. Needs the stream's context to be current.
  [[gnu::cold]] static std::shared_ptr<const graph_lifetime> of_capture(CUstream stream) {
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    cuuint64_t id = 0;
    CUgraph graph = nullptr;
    check(cuda().stream_capture_info(stream, &status, &id, &graph, nullptr, nullptr),
          "asking for a stream's capture");
    if (status != CU_STREAM_CAPTURE_STATUS_ACTIVE) {
      throw error{error_cause::capturing,
                  "the stream's graph capture has already failed: end it, and begin again"};
    }
    auto& all = process_wide<registry>();
    const std::lock_guard lock{all.mutex};
    const auto gone = [](const auto& old) { return old->is_gone(); };
    all.known.erase(std::remove_if(all.known.begin(), all.known.end(), gone), all.known.end());
    for (const auto& earlier : all.known) {
      if (earlier->capture_id_ == id) {
        return earlier;
      }
    }
    auto made = std::make_shared<graph_lifetime>();
    made->capture_id_ = id;
    all.known.push_back(made);
    made->attach_to(graph);
    return made;
  }

  [[nodiscard]] bool is_gone() const noexcept { return gone_; }

 private:
  static void CUDA_CB note_gone(void* known) {
    auto& ending = *static_cast<graph_lifetime*>(known);
    registry& all = *ending.registry_;
    ending.gone_ = true;  // from here on another thread may destroy it
    ++all.ended;
  }

  void attach_to(CUgraph graph) {
    pin_this_module();
    const cuda_api& api = cuda();
    CUuserObject object = nullptr;
    CUresult result =
        api.user_object_create(&object, this, note_gone, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
    if (result != CUDA_SUCCESS) {
      gone_ = true;
    } else if (result = api.graph_retain_user_object(graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE);
               result != CUDA_SUCCESS) {
      capture_id_ = ~cuuint64_t{0};  // until the callback comes, nobody may rely on this
      api.user_object_release(object, 1);
    }
    check(result, "tying memory to a graph's lifetime");
  }

  registry* registry_ = &process_wide<registry>();
  std::atomic<bool> gone_{false};
  cuuint64_t capture_id_ = 0;
};

}  // namespace detail
VRAMKIT_NAMESPACE_END
