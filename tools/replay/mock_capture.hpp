#pragma once

#include <vramkit/detail/ordering/graph_lifetime.hpp>
#include <vramkit/stream.hpp>

#include <dlfcn.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

namespace vramkit_tools {

/// Gives a capture the order that a log describes, with chains of empty nodes. The context must be
/// current.
class mock_capture {
 public:
  /// The stream has begun to capture.
  explicit mock_capture(const vramkit::stream& stream)
      : stream_{stream}, lifetime_{vramkit::detail::graph_lifetime::of_capture(stream)} {
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    check(vramkit::detail::cuda().stream_capture_info(stream, &status, nullptr, &graph_, nullptr,
                                                      nullptr));
  }

  [[nodiscard]] const vramkit::stream& stream() const { return stream_; }
  [[nodiscard]] const auto& lifetime() const { return lifetime_; }

  /// Puts the stream behind that many nodes of each chain.
  void move_to(const std::vector<std::uint64_t>& counts) {
    static const auto add_node = find<decltype(&cuGraphAddEmptyNode)>("cuGraphAddEmptyNode");
    static const auto set_frontier =
        find<CUresult (*)(CUstream, CUgraphNode*, std::size_t, unsigned)>(
            "cuStreamUpdateCaptureDependencies");
    chains_.resize(std::max(chains_.size(), counts.size()));
    std::vector<CUgraphNode> frontier;
    for (std::size_t i = 0; i < counts.size(); ++i) {
      std::vector<CUgraphNode>& chain = chains_[i];
      while (chain.size() < counts[i]) {
        CUgraphNode added = nullptr;
        check(add_node(&added, graph_, chain.empty() ? nullptr : &chain.back(),
                       chain.empty() ? 0 : 1));
        chain.push_back(added);
      }
      if (counts[i] > 0) {
        frontier.push_back(chain[counts[i] - 1]);
      }
    }
    check(set_frontier(stream_, frontier.data(), frontier.size(),
                       CU_STREAM_SET_CAPTURE_DEPENDENCIES));
  }

  /// Comes before the capture's end.
  void join_chains() {
    std::vector<std::uint64_t> counts;
    counts.reserve(chains_.size());
    for (const std::vector<CUgraphNode>& chain : chains_) {
      counts.push_back(chain.size());
    }
    move_to(counts);
  }

 private:
  static void check(CUresult result) { vramkit::detail::check(result, "replaying a capture"); }

  template <class Function>
  static Function find(const char* symbol) {
    return reinterpret_cast<Function>(
        vramkit::detail::find_cuda_symbol(dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD), symbol));
  }

  vramkit::stream stream_;
  std::shared_ptr<vramkit::detail::graph_lifetime> lifetime_;
  CUgraph graph_ = nullptr;
  std::vector<std::vector<CUgraphNode>> chains_;
};

}  // namespace vramkit_tools
