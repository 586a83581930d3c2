// Serves several batch sizes, each from a graph of its own. They never run together, so they share
// the memory for their temporaries.
#include <vramkit/vramkit.hpp>

#include <cuda_runtime.h>

#include <cstddef>
#include <iostream>
#include <map>
#include <memory>
#include <stdexcept>
#include <utility>

#include "run_example.hpp"

namespace {

using floats = vramkit::device_buffer<float>;

constexpr std::size_t width = 1U << 20U;  // of a request's activations
constexpr int layers = 24;
constexpr unsigned block_threads = 256;

void check(cudaError_t result) {
  if (result != cudaSuccess) {
    throw std::runtime_error{cudaGetErrorString(result)};
  }
}

/// Each request's outputs are one more than the first of its inputs.
__global__ void layer(vramkit::device_span<const float> in, vramkit::device_span<float> out,
                      std::size_t batch) {
  const std::size_t i = (std::size_t{blockIdx.x} * blockDim.x) + threadIdx.x;
  if (i < out.size()) {
    out[i] = in[i / (out.size() / batch) * (in.size() / batch)] + 1;
  }
}

/// Ordinary code, which knows nothing of graphs.
floats run_model(const floats& input, const vramkit::stream& stream) {
  const std::size_t batch = input.size();
  floats latest;
  for (int i = 1; i <= layers; ++i) {
    floats next(i < layers ? batch * width : batch, stream);
    const auto blocks = static_cast<unsigned>((next.size() + block_threads - 1) / block_threads);
    layer<<<blocks, block_threads, 0, stream>>>(
        i == 1 ? input.view() : std::as_const(latest).view(), next.view(), batch);
    latest = std::move(next);
  }
  return latest;
}

struct bucket {
  floats input;
  floats output;
  std::unique_ptr<CUgraphExec_st, decltype(&cudaGraphExecDestroy)> model{nullptr,
                                                                         cudaGraphExecDestroy};
};

void serve() {
  const vramkit::stream stream;
  const vramkit::graph_group group;
  std::map<std::size_t, bucket> buckets;
  for (const std::size_t batch : {1, 2, 4, 8, 16, 32}) {
    bucket& next = buckets[batch];
    next.input = floats(batch, stream);
    cudaGraph_t graph = group.capture(stream, [&] { next.output = run_model(next.input, stream); });
    cudaGraphExec_t model = nullptr;
    check(cudaGraphInstantiate(&model, graph, 0));
    next.model.reset(model);
    check(cudaGraphDestroy(graph));
  }

  for (const std::size_t requests : {20, 3, 1, 9, 32, 2}) {
    auto& [batch, chosen] = *buckets.lower_bound(requests);
    vramkit::fill_async(chosen.input, static_cast<float>(requests));
    check(cudaGraphLaunch(chosen.model.get(), stream));
    const float answer = chosen.output.element(requests - 1);
    std::cout << requests << " requests in a batch of " << batch << ": " << answer << '\n';
    if (answer != static_cast<float>(requests + layers)) {
      throw std::runtime_error{"an answer is wrong"};
    }
  }

  const vramkit::pool_stats stats = vramkit::default_pool().stats();
  std::cout << "Six graphs hold " << (stats.held_bytes >> 20U) << " MiB, and share "
            << (stats.shared_graph_bytes >> 20U) << ".\n";
  if (stats.held_bytes > sizeof(float) * 2 * 32 * width * 11 / 10) {
    throw std::runtime_error{"they hold much more than the largest needs"};
  }
}

}  // namespace

int main() { return run_example(serve); }
