// The simulated driver's graphs, user objects and forbidden calls.

#include <support/child.hpp>
#include <vramkit_sim/sim.hpp>

#include <support/driver.hpp>

#include <gmock/gmock.h>

#include <array>
#include <cstdlib>
#include <new>
#include <vector>

namespace sim = vramkit_sim;

#define OK(call) EXPECT_EQ(call, CUDA_SUCCESS)

namespace {

using kind = sim::objection_kind;
using kinds = std::vector<kind>;

thread_local std::size_t allocations_outside_driver = 0;
thread_local std::size_t allocations_inside_driver = 0;

kinds objections() {
  kinds found;
  for (const sim::objection& each : sim::take_objections()) {
    found.push_back(each.kind);
  }
  return found;
}

class SimulatedGraph : public testing::Test {
 protected:
  void SetUp() override {
    sim::collect_objections();
    CUcontext context = nullptr;
    OK(cuInit(0));
    OK(cuDevicePrimaryCtxRetain(&context, 0));
    OK(cuCtxSetCurrent(context));
    OK(cuStreamCreate(&a, CU_STREAM_NON_BLOCKING));
    OK(cuStreamCreate(&b, CU_STREAM_NON_BLOCKING));
    OK(cuEventCreate(&event, 0));
    OK(cuMemAlloc(&block, 64));
  }
  void TearDown() override { EXPECT_EQ(objections(), kinds{}); }

  void order(CUstream first, CUstream second) const {
    OK(cuEventRecord(event, first));
    OK(cuStreamWaitEvent(second, event, 0));
  }

  void fill(CUstream on, unsigned value = 0) const { OK(cuMemsetD32Async(block, value, 1, on)); }

  /// Of stream `a`. Its graph is destroyed unless it is asked for.
  template <class Work>
  CUgraphExec capture(Work work, CUgraph* kept = nullptr) const {
    CUgraph graph = nullptr;
    CUgraphExec executable = nullptr;
    OK(cuStreamBeginCapture(a, CU_STREAM_CAPTURE_MODE_GLOBAL));
    work();
    OK(cuStreamEndCapture(a, &graph));
    OK(cuGraphInstantiateWithFlags(&executable, graph, 0));
    if (kept != nullptr) {
      *kept = graph;
    } else {
      OK(cuGraphDestroy(graph));
    }
    return executable;
  }

  struct capture_info {
    cuuint64_t id = 0;
    CUgraph graph = nullptr;
    std::vector<CUgraphNode> last_nodes;
  };

  static capture_info info_of(CUstream stream) {
    capture_info info;
    CUstreamCaptureStatus status{};
    const CUgraphNode* nodes = nullptr;
    std::size_t count = 0;
    OK(vramkit::detail::cuda().stream_capture_info(stream, &status, &info.id, &info.graph, &nodes,
                                                   &count));
    info.last_nodes.assign(nodes, nodes + count);
    return info;
  }

  /// Gives the graph that `a` captures an object that counts its destructions.
  void attach_object() {
    const auto count = [](void* counter) {
      EXPECT_FALSE(sim::inside_driver());
      static_cast<void>(sim::live());  // would hang if the simulation were locked
      ++*static_cast<int*>(counter);
    };
    CUuserObject object = nullptr;
    OK(cuUserObjectCreate(&object, &destroyed, count, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC));
    OK(cuGraphRetainUserObject(info_of(a).graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE));
  }

  CUstream a = nullptr;
  CUstream b = nullptr;
  CUevent event = nullptr;
  CUdeviceptr block = 0;
  int destroyed = 0;
};

TEST_F(SimulatedGraph, DataMovesAtEachLaunchAndNotInTheCapture) {
  unsigned in = 1;
  std::array<unsigned, 2> out{};
  CUgraphExec graph = capture([&] {
    fill(a, 7);
    OK(cuMemcpyAsync(block + sizeof in, reinterpret_cast<CUdeviceptr>(&in), sizeof in, a));
    OK(cuMemcpyAsync(reinterpret_cast<CUdeviceptr>(out.data()), block, sizeof out, a));
  });
  EXPECT_THAT(out, testing::ElementsAre(0, 0));
  for (in = 2; in < 4; ++in) {
    OK(cuGraphLaunch(graph, b));
    OK(cuStreamSynchronize(b));
    EXPECT_THAT(out, testing::ElementsAre(7, in));
  }
}

TEST_F(SimulatedGraph, ForksAndJoinsBecomeEdges) {
  capture([&] {
    fill(a);
    const capture_info root = info_of(a);
    order(a, b);
    EXPECT_EQ(info_of(b).id, root.id);
    EXPECT_EQ(info_of(b).last_nodes, root.last_nodes);
    fill(a);
    fill(b);
    const std::array branches{info_of(a).last_nodes.at(0), info_of(b).last_nodes.at(0)};
    order(b, a);
    fill(a);
    std::vector<CUgraphNode> found(3);
    std::size_t count = found.size();
    using first_version = CUresult (*)(CUgraphNode, CUgraphNode*, std::size_t*);
    const auto dependencies =
        vramkit_test::driver_function<first_version, true>("cuGraphNodeGetDependencies");
    OK(dependencies(info_of(a).last_nodes.at(0), found.data(), &count));
    EXPECT_EQ(count, 2U);
    EXPECT_THAT(found, testing::ElementsAre(branches[0], branches[1], nullptr));
  });
}

TEST_F(SimulatedGraph, OnlyAPathOrdersTwoNodes) {
  const auto launch_with_fork = [&](bool fill_beside_it) {
    CUgraphExec graph = capture([&] {
      fill(a);
      order(a, b);
      fill(b);
      if (fill_beside_it) {
        fill(a);
      }
      order(b, a);
      fill(a);
    });
    OK(cuGraphLaunch(graph, a));
    return objections();
  };
  EXPECT_EQ(launch_with_fork(false), kinds{});
  EXPECT_THAT(launch_with_fork(true), testing::Contains(kind::unordered_access));
}

TEST_F(SimulatedGraph, ALaunchFollowsItsStreamAndItsEarlierLaunchesAndNothingElse) {
  CUgraphExec graph = capture([&] {
    order(a, b);
    fill(b);
    order(b, a);
  });
  fill(a);
  OK(cuGraphLaunch(graph, a));
  OK(cuGraphLaunch(graph, b));
  fill(b);
  EXPECT_EQ(objections(), kinds{});
  OK(cuCtxSynchronize());
  OK(cuGraphLaunch(graph, a));
  fill(b);
  EXPECT_EQ(objections(), kinds{kind::unordered_access});
}

TEST_F(SimulatedGraph, ObjectsToALaunchOnFreedMemoryAndToADeadExecutable) {
  CUgraphExec graph = capture([&] { fill(a); });
  OK(cuMemFree(block));
  EXPECT_NE(cuGraphLaunch(graph, a), CUDA_SUCCESS);
  OK(cuGraphExecDestroy(graph));
  EXPECT_NE(cuGraphLaunch(graph, a), CUDA_SUCCESS);
  EXPECT_EQ(objections(), (kinds{kind::bad_address, kind::dead_handle}));
}

TEST_F(SimulatedGraph, AUserObjectOutlivesEveryGraphExecutableAndLaunch) {
  CUgraph graph = nullptr;
  CUgraph clone = nullptr;
  CUgraphExec executable = capture(
      [&] {
        fill(a);
        attach_object();
      },
      &graph);
  OK(cuGraphClone(&clone, graph));
  OK(cuGraphDestroy(graph));
  const sim::gate gate{a};
  OK(cuGraphLaunch(executable, a));
  OK(cuGraphExecDestroy(executable));
  OK(cuGraphDestroy(clone));
  EXPECT_EQ(destroyed, 0);
  EXPECT_EQ(sim::live().user_objects, 1U);
  gate.open();
  EXPECT_EQ(destroyed, 1);
  fill(b);  // the destructor has told the host that the launch is over
  EXPECT_EQ(sim::live().graphs + sim::live().user_objects, 0U);
}

TEST_F(SimulatedGraph, ACloneAloneKeepsAUserObject) {
  CUgraph graph = nullptr;
  CUgraph clone = nullptr;
  OK(cuGraphExecDestroy(capture([&] { attach_object(); }, &graph)));
  OK(cuGraphClone(&clone, graph));
  OK(cuGraphDestroy(graph));
  EXPECT_EQ(destroyed, 0);
  OK(cuGraphDestroy(clone));
  EXPECT_EQ(destroyed, 1);
}

TEST_F(SimulatedGraph, ARuinedCaptureLetsItsUserObjectsGo) {
  OK(cuStreamBeginCapture(a, CU_STREAM_CAPTURE_MODE_GLOBAL));
  attach_object();
  EXPECT_NE(cuStreamQuery(a), CUDA_SUCCESS);
  CUgraph graph = nullptr;
  EXPECT_EQ(cuStreamEndCapture(a, &graph), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  EXPECT_EQ(destroyed, 1);
  EXPECT_EQ(sim::live().graphs, 0U);
}

TEST_F(SimulatedGraph, ObjectsToACallInADestructorOrAForkedChild) {
  CUuserObject object = nullptr;
  OK(cuUserObjectCreate(
      &object, nullptr, [](void*) { cuCtxSynchronize(); }, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC));
  OK(cuUserObjectRelease(object, 1));
  EXPECT_EQ(objections(), kinds{kind::forbidden_call});

  const int status = vramkit_test::exit_status_of([&] {
    const bool refused = cuCtxSynchronize() == CUDA_ERROR_NOT_INITIALIZED;
    return refused && objections() == kinds{kind::forbidden_call} ? 0 : 1;
  });
  EXPECT_EQ(status, 0);
  OK(cuCtxSynchronize());
}

TEST_F(SimulatedGraph, ItsOwnHostAllocationsAreMarked) {
  const std::size_t outside = allocations_outside_driver;
  const std::size_t inside = allocations_inside_driver;
  capture([&] { sim::write(a, reinterpret_cast<void*>(block), 64); });
  EXPECT_EQ(allocations_outside_driver, outside);
  EXPECT_GT(allocations_inside_driver, inside);
  EXPECT_FALSE(sim::inside_driver());
}

}  // namespace

// NOLINTBEGIN(cppcoreguidelines-no-malloc): these are what `new` and `delete` stand on
[[gnu::noinline]] void* operator new(std::size_t bytes) {
  ++(sim::inside_driver() ? allocations_inside_driver : allocations_outside_driver);
  void* memory = std::malloc(bytes);
  return memory != nullptr ? memory : throw std::bad_alloc{};
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, std::size_t /*bytes*/) noexcept {
  std::free(memory);
}
// NOLINTEND(cppcoreguidelines-no-malloc)
