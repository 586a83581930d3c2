#pragma once

// What a graph takes: stacks for its kernels, and memory for its allocation nodes at a launch.

#include "run/preload/async_calls.hpp"

#include <map>
#include <mutex>
#include <vector>

namespace vramkit_run {

struct graph_needs {
  std::size_t local_bytes = 0;
  /// Of the allocation nodes, on the device of the first.
  std::size_t node_bytes = 0;
  int node_device = -1;
  /// Whether it frees each block that it allocates.
  bool frees_all = true;
};

/// The first version of a kernel node's parameters has only the function.
template <class Parameters>
CUfunction kernel_in(const Parameters& call) {
  if constexpr (std::is_same_v<Parameters, CUDA_KERNEL_NODE_PARAMS_v1>) {
    return call.func;
  } else {
    return call.func != nullptr ? call.func : reinterpret_cast<CUfunction>(call.kern);
  }
}

/// Reads what a graph and its children need. Serves one call on one thread.
class graph_survey {
 public:
  graph_survey(CUgraph graph, int device) : device_{device} {
    for (pending_.push_back(graph); !pending_.empty();) {
      CUgraph next = pending_.back();
      pending_.pop_back();
      for (CUgraphNode node : nodes_of(next)) {
        look_at(node);
      }
    }
    // The driver gives the same addresses to nodes that may share memory.
    CUdeviceptr covered = 0;
    for (const auto& [start, end] : ranges_) {
      needs_.node_bytes += vramkit::detail::subtract_or_zero(end, std::max(start, covered));
      covered = std::max(covered, end);
      needs_.frees_all = needs_.frees_all && blocks_left_[start] <= 0;
    }
  }

  [[nodiscard]] const graph_needs& needs() const noexcept { return needs_; }

 private:
  static std::vector<CUgraphNode> nodes_of(CUgraph graph) {
    static const driver_function list{"cuGraphGetNodes"};
    std::size_t count = 0;
    list(graph, static_cast<CUgraphNode*>(nullptr), &count);
    std::vector<CUgraphNode> nodes(count);
    nodes.resize(count != 0 && list(graph, nodes.data(), &count) == CUDA_SUCCESS ? count : 0);
    return nodes;
  }

  void look_at(CUgraphNode node) {
    static const driver_function type_of{"cuGraphNodeGetType"};
    static const driver_function kernel_of{"cuGraphKernelNodeGetParams_v2"};
    static const driver_function allocation_of{"cuGraphMemAllocNodeGetParams"};
    static const driver_function free_of{"cuGraphMemFreeNodeGetParams"};
    static const driver_function child_of{"cuGraphChildGraphNodeGetGraph"};
    CUgraphNodeType type = CU_GRAPH_NODE_TYPE_EMPTY;
    type_of(node, &type);
    if (CUDA_KERNEL_NODE_PARAMS call{};
        type == CU_GRAPH_NODE_TYPE_KERNEL && kernel_of(node, &call) == CUDA_SUCCESS) {
      needs_.local_bytes = std::max(needs_.local_bytes, local_bytes_of(kernel_in(call), device_));
    }
    if (CUDA_MEM_ALLOC_NODE_PARAMS memory{};
        type == CU_GRAPH_NODE_TYPE_MEM_ALLOC && allocation_of(node, &memory) == CUDA_SUCCESS) {
      const CUmemLocation& place = memory.poolProps.location;
      if (place.type == CU_MEM_LOCATION_TYPE_DEVICE &&
          (ranges_.empty() || place.id == needs_.node_device)) {
        needs_.node_device = place.id;
        ranges_.emplace(memory.dptr, memory.dptr + memory.bytesize);
        ++blocks_left_[memory.dptr];
      }
    }
    if (CUdeviceptr address = 0;
        type == CU_GRAPH_NODE_TYPE_MEM_FREE && free_of(node, &address) == CUDA_SUCCESS) {
      --blocks_left_[address];
    }
    if (CUgraph child = nullptr;
        type == CU_GRAPH_NODE_TYPE_GRAPH && child_of(node, &child) == CUDA_SUCCESS) {
      pending_.push_back(child);
    }
  }

  int device_;
  graph_needs needs_;
  std::vector<CUgraph> pending_;
  std::multimap<CUdeviceptr, CUdeviceptr> ranges_;
  /// Allocations less frees, by address.
  std::map<CUdeviceptr, int> blocks_left_;
};

/// Owns the needs of the executable graphs, under its own lock.
class executable_graphs {
 public:
  void set(CUgraphExec graph, const graph_needs& needs) {
    const std::lock_guard lock{mutex_};
    needs_[graph] = needs;
  }
  void remove(CUgraphExec graph) {
    const std::lock_guard lock{mutex_};
    needs_.erase(graph);
  }
  [[nodiscard]] graph_needs of(CUgraphExec graph) {
    const std::lock_guard lock{mutex_};
    const auto found = needs_.find(graph);
    return found != needs_.end() ? found->second : graph_needs{};
  }

 private:
  std::mutex mutex_;
  std::map<CUgraphExec, graph_needs> needs_;
};

inline bool uploads(unsigned long long /*flags*/) { return false; }
inline bool uploads(const CUDA_GRAPH_INSTANTIATE_PARAMS* parameters) {
  return parameters != nullptr && (parameters->flags & CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD) != 0;
}
inline bool uploads(word /*error_node*/, word /*log*/, word /*log_bytes*/) { return false; }

template <class... Rest>
CUresult instantiate(const driver_function& real, CUgraphExec* made, CUgraph graph, Rest... rest) {
  watched_card* card = current_card();
  if (card == nullptr || graph == nullptr) {
    return real(made, graph, rest...);
  }
  graph_needs needs;
  watched_call loading{card, memory_kind::code};
  own_work([&] { needs = graph_survey{graph, card->device}.needs(); });
  loading.end();
  const bool takes_nodes = uploads(rest...) && needs.node_device == card->device;
  const need wanted = need::that_changes("a graph", [&] {
    return stack_growth(*card, needs.local_bytes) +
           (takes_nodes ? as_pool_grows(needs.node_bytes) : 0);
  });
  const CUresult result = watched_call{card, memory_kind::heap, wanted}(real, made, graph, rest...);
  if (result == CUDA_SUCCESS) {
    own_work([&] { the<executable_graphs>().set(*made, needs); });
  }
  return result;
}

/// For a call that gives an executable other needs. It is frequent, and seldom makes them larger.
template <class... Rest>
CUresult change_needs(const driver_function& real, watched_card& card, const graph_needs& needs,
                      CUgraphExec graph, Rest... rest) {
  const bool may_grow = needs.local_bytes > the<executable_graphs>().of(graph).local_bytes;
  const CUresult result =
      watched_call{may_grow ? &card : nullptr, memory_kind::heap,
                   may_grow ? need_for_stacks(card, needs.local_bytes, "a graph") : need{}}(
          real, graph, rest...);
  if (result == CUDA_SUCCESS) {
    own_work([&] { the<executable_graphs>().set(graph, needs); });
    if (may_grow) {
      the<seen_calls>().forget(seen_calls::key_of(first_use::graph_launch, graph));
    }
  }
  return result;
}

template <class... Rest>
CUresult update_graph(const driver_function& real, CUgraphExec graph, CUgraph source,
                      Rest... rest) {
  watched_card* card = source != nullptr && has_limit() ? current_card() : nullptr;
  graph_needs needs;
  return card != nullptr && own_work([&] { needs = graph_survey{source, card->device}.needs(); })
             ? change_needs(real, *card, needs, graph, source, rest...)
             : real(graph, source, rest...);
}

template <class Parameters>
CUresult change_kernel(const driver_function& real, CUfunction kernel, CUgraphExec graph, word node,
                       const Parameters* parameters) {
  watched_card* card = kernel != nullptr && has_limit() ? current_card() : nullptr;
  if (card == nullptr) {
    return real(graph, node, parameters);
  }
  graph_needs needs = the<executable_graphs>().of(graph);
  needs.local_bytes = std::max(needs.local_bytes, local_bytes_of(kernel, card->device));
  return change_needs(real, *card, needs, graph, node, parameters);
}

template <class Parameters>
CUresult set_kernel_node(const driver_function& real, CUgraphExec graph, word node,
                         const Parameters* call) {
  return change_kernel(real, call != nullptr ? kernel_in(*call) : nullptr, graph, node, call);
}

/// How `CUgraphNodeParams` begins for a kernel. The first CUDA 12 toolkits lack it.
struct any_node {
  CUgraphNodeType type;
  std::array<int, 3> reserved;
  CUDA_KERNEL_NODE_PARAMS_v2 kernel;
};

inline CUresult set_node(const driver_function& real, CUgraphExec graph, word node,
                         const any_node* content) {
  const bool is_kernel = content != nullptr && content->type == CU_GRAPH_NODE_TYPE_KERNEL;
  return change_kernel(real, is_kernel ? kernel_in(content->kernel) : nullptr, graph, node,
                       content);
}

/// The query would ruin a capture.
inline graph_scratch::stream_id id_of(CUstream stream) noexcept {
  static const driver_function ask{"cuStreamGetId"};
  unsigned long long id = 0;
  return !is_capturing(stream) && ask(stream, &id) == CUDA_SUCCESS ? std::optional{id}
                                                                   : std::nullopt;
}

/// None is taken where nothing can be refused.
inline graph_scratch::turn turn_with_graphs(watched_card* card) {
  return card != nullptr && card->member.limit() ? card->graphs.try_turn() : graph_scratch::turn{};
}

/// Also for an upload, which maps the same memory.
inline CUresult launch_graph(const driver_function& real, CUgraphExec graph, CUstream stream) {
  const auto key = seen_calls::key_of(first_use::graph_launch, graph);
  const bool is_first = !seen_calls::has(key);
  const graph_needs needs = the<executable_graphs>().of(graph);
  if (!is_first && needs.node_bytes == 0) {
    return real(graph, stream);
  }
  watched_card* card = needs.node_bytes != 0 ? card_at(needs.node_device) : current_card();
  if (card == nullptr) {
    return real(graph, stream);
  }
  const bool may_grow_stacks = is_first && card == current_card();
  const auto turn = turn_with_graphs(needs.node_bytes != 0 ? card : nullptr);
  const auto stream_id = turn ? id_of(real.resolve(stream)) : std::nullopt;
  const need wanted = need::that_changes("a graph's launch", [&] {
    const std::size_t reused = turn ? card->graphs.bytes_for(graph, stream_id) : 0;
    return as_pool_grows(vramkit::detail::subtract_or_zero(needs.node_bytes, reused)) +
           (may_grow_stacks ? stack_growth(*card, needs.local_bytes) : 0);
  });
  watched_call call{card, memory_kind::heap, wanted, !is_first};
  std::size_t before = 0;
  own_work([&] { before = card->pools.graph_bytes(); });
  const CUresult result = call(real, graph, stream);
  own_work([&] {
    if (card->pools.graph_bytes() != before) {
      call.has_moved_row();
    }
  });
  if (result == CUDA_SUCCESS) {
    the<seen_calls>().add(key);
    if (turn) {
      card->graphs.launched(graph, stream_id, needs.node_bytes, needs.frees_all);
    } else if (needs.node_bytes != 0) {
      card->graphs.released();
    }
  }
  return result;
}

inline CUresult destroy_executable(const driver_function& real, CUgraphExec graph) {
  the<seen_calls>().forget(seen_calls::key_of(first_use::graph_launch, graph));
  if (watched_card* card = card_at(the<executable_graphs>().of(graph).node_device)) {
    card->graphs.forget(graph);
  }
  the<executable_graphs>().remove(graph);
  return load_code(real, graph);
}

inline CUresult trim_graphs(const driver_function& real, CUdevice device) {
  watched_card* card = card_at(device);
  const auto turn = turn_with_graphs(card);
  const CUresult result = watched_call{card, memory_kind::allocations}(real, device);
  if (card != nullptr) {
    card->graphs.released();
  }
  return result;
}

}  // namespace vramkit_run
