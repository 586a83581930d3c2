// Captured graphs, their executables, and the user objects that both keep alive.
//
// A launch runs the nodes, data too, behind the launching stream and the executable's earlier
// launches, and checks their addresses again.
//
// Graphs, clones and executables each hold their user objects. An object's destructor runs once the
// last reference is gone and the launches that used it have finished, and it counts as observing
// them.

#include "driver.hpp"

#include <fstream>

namespace vramkit_sim::detail {
namespace {

graph& find_graph(machine& sim, CUgraph handle) {
  return find_in(sim, sim.graphs, handle, "a graph");
}

graph& find_complete_graph(machine& sim, CUgraph handle) {
  graph& found = find_graph(sim, handle);
  require(!found.capturing, CUDA_ERROR_ILLEGAL_STATE);
  return found;
}

graph& find_executable(machine& sim, CUgraphExec handle) {
  return find_in(sim, sim.executables, handle, "an executable graph");
}

user_object& find_user_object(machine& sim, CUuserObject handle) {
  return find_in(sim, sim.user_objects, handle, "a user object");
}

const graph_node& find_node(machine& sim, CUgraphNode handle) {
  for (const auto& [name, each] : sim.graphs) {
    if (const auto found = each.nodes.find(handle); found != each.nodes.end()) {
      return found->second;
    }
  }
  object_and_refuse(sim, objection_kind::dead_handle, "a node is used whose graph is gone",
                    CUDA_ERROR_INVALID_VALUE);
}

void retire_if_unreferenced(machine& sim, CUuserObject handle) {
  user_object& object = sim.user_objects.at(handle);
  if (object.caller_references == 0 && object.graph_references == 0) {
    sim.unreferenced.push_back(std::move(object));
    sim.user_objects.erase(handle);
  }
}

void give_up_caller_references(machine& sim, CUuserObject handle, unsigned count) {
  user_object& object = find_user_object(sim, handle);
  if (count > object.caller_references) {
    object_and_refuse(sim, objection_kind::dead_handle,
                      "a reference to a user object is given up that the caller does not own",
                      CUDA_ERROR_INVALID_VALUE);
  }
  object.caller_references -= count;
}

void drop_references(machine& sim, const graph& holder) {
  for (const auto& [handle, count] : holder.references) {
    sim.user_objects.at(handle).graph_references -= count;
    retire_if_unreferenced(sim, handle);
  }
}

/// The copy has nodes and references of its own.
graph copy_of(machine& sim, const graph& original) {
  graph copy;
  copy.number = ++sim.last_graph_number;
  copy.origin_id = original.origin_id;
  std::map<CUgraphNode, CUgraphNode> renamed;
  for (const auto& [handle, node] : original.nodes) {
    renamed[handle] = to_handle<CUgraphNode>(++sim.last_id);
    graph_node& twin = copy.nodes[renamed[handle]] = node;
    for (CUgraphNode& dependency : twin.dependencies) {
      dependency = renamed.at(dependency);
    }
  }
  copy.references = original.references;
  for (const auto& [handle, count] : copy.references) {
    sim.user_objects.at(handle).graph_references += count;
  }
  return copy;
}

/// Fills an array as the driver does: with no array it only counts, and spare places get null.
void list_nodes(const std::vector<CUgraphNode>& nodes, CUgraphNode* array, std::size_t& count) {
  for (std::size_t index = 0; array != nullptr && index < count; ++index) {
    array[index] = index < nodes.size() ? nodes[index] : nullptr;
  }
  count = array == nullptr ? nodes.size() : std::min(count, nodes.size());
}

/// The nodes of one captured stream form a chain. The origin's runs on `target` and each other one
/// on a lane of its own, so that only the edges order them. A node that is refused is left out.
CUresult replay(machine& sim, const graph& executable, stream& target) {
  const vector_clock start = target.clock;
  std::map<std::uint64_t, stream> branches;
  std::map<CUgraphNode, vector_clock> after;
  CUresult result = CUDA_SUCCESS;
  for (const auto& [handle, node] : executable.nodes) {
    stream* lane = &target;
    if (node.stream_id != executable.origin_id || node.card != target.card) {
      lane = &branches[node.stream_id];
      if (lane->card == nullptr) {
        *lane = make_stream(sim, *node.card, stream_kind::non_blocking);
        lane->clock = start;
      }
    }
    for (CUgraphNode dependency : node.dependencies) {
      sim.order.join(lane->clock, after.at(dependency));
    }
    try {
      require_usable(*node.card);
      node.replay(sim, *lane);
    } catch (const refusal& refused) {
      result = refused.result;
    }
    after[handle] = lane->clock;
  }
  for (auto& [id, branch] : branches) {
    sim.order.join(target.clock, branch.clock);
    retire_stream(sim, branch);
  }
  return result;
}

}  // namespace

void destroy_graph(machine& sim, CUgraph handle) {
  drop_references(sim, find_complete_graph(sim, handle));
  sim.graphs.erase(handle);
}

std::optional<user_object> take_finished_user_object(machine& sim) {
  for (auto at = sim.unreferenced.begin(); at != sim.unreferenced.end(); ++at) {
    if (sim.order.is_finished(at->launches)) {
      sim.order.observe(at->launches);
      user_object finished = std::move(*at);
      sim.unreferenced.erase(at);
      return finished;
    }
  }
  return std::nullopt;
}

}  // namespace vramkit_sim::detail

using namespace vramkit_sim::detail;

CUresult cuGraphCreate(CUgraph* made, unsigned /*flags*/) {
  return driver_call(__func__, [&](machine& sim) {
    output(made) = to_handle<CUgraph>(++sim.last_id);
    sim.graphs[*made].number = ++sim.last_graph_number;
  });
}

// Without the nodes.
CUresult cuGraphDebugDotPrint(CUgraph handle, const char* path, unsigned /*flags*/) {
  return driver_call(__func__, [&](machine& sim) {
    std::ofstream file{path};
    file << "digraph dot {\nsubgraph cluster_" << find_graph(sim, handle).number << " {\n}\n}\n";
    require(file.good(), CUDA_ERROR_OPERATING_SYSTEM);
  });
}

CUresult cuGraphDestroy(CUgraph handle) {
  return driver_call(__func__, [&](machine& sim) { destroy_graph(sim, handle); });
}

CUresult cuGraphClone(CUgraph* clone, CUgraph original) {
  return driver_call(__func__, [&](machine& sim) {
    const graph& source = find_graph(sim, original);
    output(clone) = to_handle<CUgraph>(++sim.last_id);
    sim.graphs[*clone] = copy_of(sim, source);
  });
}

// CUDA 13 gives this name to a later version.
#undef cuGraphNodeGetDependencies
extern "C" VRAMKIT_SIM_EXPORT CUresult cuGraphNodeGetDependencies(CUgraphNode node,
                                                                  CUgraphNode* dependencies,
                                                                  std::size_t* count) {
  return driver_call(__func__, [&](machine& sim) {
    list_nodes(find_node(sim, node).dependencies, dependencies, output(count));
  });
}

CUresult cuGraphGetNodes(CUgraph handle, CUgraphNode* nodes, std::size_t* count) {
  return driver_call(__func__, [&](machine& sim) {
    std::vector<CUgraphNode> all;
    for (const auto& [node, content] : find_graph(sim, handle).nodes) {
      all.push_back(node);
    }
    list_nodes(all, nodes, output(count));
  });
}

CUresult cuGraphNodeGetType(CUgraphNode node, CUgraphNodeType* type) {
  return driver_call(__func__, [&](machine& sim) { output(type) = find_node(sim, node).type; });
}

CUresult cuGraphKernelNodeGetParams_v2(CUgraphNode node, CUDA_KERNEL_NODE_PARAMS* call) {
  return driver_call(__func__,
                     [&](machine& sim) { output(call).func = find_node(sim, node).kernel; });
}

CUresult cuGraphMemAllocNodeGetParams(CUgraphNode handle, CUDA_MEM_ALLOC_NODE_PARAMS* memory) {
  return driver_call(__func__, [&](machine& sim) {
    const graph_node& node = find_node(sim, handle);
    output(memory).dptr = node.address;
    memory->bytesize = node.bytes;
    memory->poolProps.location = {CU_MEM_LOCATION_TYPE_DEVICE, node.card->ordinal};
  });
}

CUresult cuGraphMemFreeNodeGetParams(CUgraphNode node, CUdeviceptr* address) {
  return driver_call(__func__,
                     [&](machine& sim) { output(address) = find_node(sim, node).address; });
}

CUresult cuGraphAddEmptyNode(CUgraphNode* node, CUgraph handle, const CUgraphNode* dependencies,
                             std::size_t count) {
  return driver_call(__func__, [&](machine& sim) {
    graph& owner = find_graph(sim, handle);
    output(node) = to_handle<CUgraphNode>(++sim.last_id);
    owner.nodes[*node] = {&current_device(sim),
                          owner.origin_id,
                          {dependencies, dependencies + count},
                          [](machine& /*sim*/, stream& /*lane*/) {}};
  });
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph handle,
                                     unsigned long long /*flags*/) {
  return driver_call(__func__, [&](machine& sim) {
    current_device(sim);
    const graph& source = find_complete_graph(sim, handle);
    output(executable) = to_handle<CUgraphExec>(++sim.last_id);
    sim.executables[*executable] = copy_of(sim, source);
  });
}

CUresult cuGraphExecUpdate_v2(CUgraphExec handle, CUgraph source,
                              CUgraphExecUpdateResultInfo* info) {
  return driver_call(__func__, [&](machine& sim) {
    graph& executable = find_executable(sim, handle);
    const graph& next = find_complete_graph(sim, source);
    const bool is_alike = next.nodes.size() == executable.nodes.size();
    output(info) = {
        is_alike ? CU_GRAPH_EXEC_UPDATE_SUCCESS : CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED,
        nullptr, nullptr};
    require(is_alike, CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE);
    graph updated = copy_of(sim, next);
    updated.last_launch = executable.last_launch;
    drop_references(sim, executable);
    executable = std::move(updated);
  });
}

CUresult cuGraphExecDestroy(CUgraphExec handle) {
  return driver_call(__func__, [&](machine& sim) {
    drop_references(sim, find_executable(sim, handle));
    sim.executables.erase(handle);
  });
}

CUresult cuGraphLaunch(CUgraphExec handle, CUstream stream_handle) {
  return driver_call(__func__, [&](machine& sim) {
    graph& executable = find_executable(sim, handle);
    stream& target = find_stream(sim, stream_handle);
    refuse_if_capturing(target);
    synchronize_implicitly(sim, target);
    sim.order.join(target.clock, executable.last_launch);
    const CUresult result = replay(sim, executable, target);
    queue_work(sim, target);  // the launch's end, which an empty graph has too
    context& owner = *target.card->primary;
    sim.order.join(owner.all_work, target.clock);
    if (target.kind == stream_kind::blocking) {
      sim.order.join(owner.blocking_work, target.clock);
    }
    executable.last_launch = target.clock;
    for (const auto& [object, count] : executable.references) {
      sim.order.join(sim.user_objects.at(object).launches, target.clock);
    }
    return result;
  });
}

CUresult cuUserObjectCreate(CUuserObject* handle, void* data, CUhostFn destroy, unsigned count,
                            unsigned flags) {
  return driver_call(__func__, [&](machine& sim) {
    require(destroy != nullptr && count != 0 && flags == CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
    output(handle) = to_handle<CUuserObject>(++sim.last_id);
    sim.user_objects[*handle] = {data, destroy, count, 0, {}};
  });
}

CUresult cuUserObjectRelease(CUuserObject handle, unsigned count) {
  return driver_call(__func__, [&](machine& sim) {
    require(count != 0);
    give_up_caller_references(sim, handle, count);
    retire_if_unreferenced(sim, handle);
  });
}

CUresult cuGraphRetainUserObject(CUgraph holder, CUuserObject handle, unsigned count,
                                 unsigned flags) {
  return driver_call(__func__, [&](machine& sim) {
    require(count != 0 && flags <= CU_GRAPH_USER_OBJECT_MOVE);
    graph& keeper = find_graph(sim, holder);
    give_up_caller_references(sim, handle, flags == CU_GRAPH_USER_OBJECT_MOVE ? count : 0);
    keeper.references[handle] += count;
    sim.user_objects.at(handle).graph_references += count;
  });
}
