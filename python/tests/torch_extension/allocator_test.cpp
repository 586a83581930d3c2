// The extension with PyTorch's own c10, for what a GPU test cannot arrange. The simulated driver
// aborts on any unordered reuse, so each write is also a check.

#include <support/plain_stream.hpp>
#include <vramkit/types/literals.hpp>
#include <vramkit_sim/sim.hpp>

#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAGuard.h>
#include <gtest/gtest.h>

#include <cstddef>
#include <functional>
#include <thread>
#include <utility>
#include <vector>

extern "C" bool vramkit_torch_install();

namespace c10::cuda::_internal {  // NOLINT(bugprone-reserved-identifier): PyTorch's name
void setHasPrimaryContext(bool (*has)(DeviceIndex));
}

namespace {

using namespace vramkit::literals;
namespace caching = c10::cuda::CUDACachingAllocator;
namespace sim = vramkit_sim;

constexpr std::size_t devices = 2;

/// Does for c10 what the rest of PyTorch would.
void start_torch() {
  static const c10::cuda::impl::CUDAGuardImpl guard;
  c10::impl::registerDeviceGuard(c10::kCUDA, &guard);
  c10::cuda::_internal::setHasPrimaryContext([](c10::DeviceIndex) { return true; });
  caching::init(c10::cuda::device_count());
}

/// As a kernel on the current stream would.
c10::DataPtr written(std::size_t bytes) {
  c10::DataPtr tensor = caching::get()->allocate(bytes);
  sim::write(c10::cuda::getCurrentCUDAStream(), tensor.get(), bytes);
  return tensor;
}

std::size_t allocated_bytes(c10::DeviceIndex device = 0) {
  return static_cast<std::size_t>(caching::getDeviceStats(device).allocated_bytes[0].current);
}

/// As `torch.cuda.graph` does it, on the current stream.
void capture(c10::MempoolId_t pool, const std::function<void()>& work) {
  cudaStream_t stream = c10::cuda::getCurrentCUDAStream();
  caching::beginAllocateToPool(0, pool, [stream](cudaStream_t asking) {
    cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    C10_CUDA_CHECK(cudaStreamIsCapturing(asking, &status));
    return asking == stream && status != cudaStreamCaptureStatusNone;
  });
  vramkit_test::begin_capture(stream);
  work();
  EXPECT_TRUE(vramkit_test::end_capture(stream));
  caching::endAllocateToPool(0, pool);
}

std::size_t reserved_bytes_of(c10::MempoolId_t pool) {
  std::size_t bytes = 0;
  for (const caching::SegmentInfo& segment : caching::snapshot(pool).segments) {
    bytes += segment.total_size;
  }
  return bytes;
}

/// The parameter says whether vramkit is on. PyTorch's own allocator is the control.
class TorchAllocator : public testing::TestWithParam<bool> {
 protected:
  void SetUp() override {
    sim::machine_config machine;
    machine.devices.resize(devices);
    sim::configure(machine);
    sim::set_progress(sim::progress::manual);
    ASSERT_TRUE(!GetParam() || vramkit_torch_install());
    start_torch();
    C10_CUDA_CHECK(cudaSetDevice(0));
  }

  static constexpr std::size_t size = 8_MiB;
  static constexpr c10::MempoolId_t graph_pool{1, 0};
};

INSTANTIATE_TEST_SUITE_P(, TorchAllocator, testing::Bool(),
                         [](const auto& is_on) { return is_on.param ? "vramkit" : "control"; });

TEST_P(TorchAllocator, AThreadThatIsEndingStillAllocatesForItsCurrentStream) {
  struct last_work {
    ~last_work() { *made = written(size); }
    c10::DataPtr* made;
  };
  const void* busy = written(size).get();
  c10::DataPtr late;
  std::thread{[&] {
    c10::cuda::setCurrentCUDAStream(c10::cuda::getStreamFromPool());
    thread_local const last_work at_the_end{&late};
    written(512);
  }}.join();
  EXPECT_NE(late.get(), nullptr);
  EXPECT_NE(late.get(), busy);
}

/// Before the tensor goes, other data takes the place of PyTorch's freed table of streams.
struct late_tensor {
  ~late_tensor() {
    const std::vector<c10::StreamId> invalid_ids(devices, 1);
    tensor.clear();
  }
  c10::DataPtr tensor;
};

TEST_P(TorchAllocator, ATensorMayOutliveItsThreadsTableOfStreams) {
  std::thread{[] {
    thread_local late_tensor kept;
    c10::cuda::setCurrentCUDAStream(c10::cuda::getStreamFromPool());
    kept.tensor = written(size);
    EXPECT_EQ(allocated_bytes(), size);
  }}.join();
  EXPECT_EQ(allocated_bytes(), 0U);
  written(size);
}

TEST_P(TorchAllocator, AThreadsFirstFreeMayComeAfterItsTableOfStreamsHasGone) {
  c10::DataPtr tensor = written(size);
  std::thread{[&] {
    thread_local late_tensor kept;
    kept.tensor = std::move(tensor);
    c10::cuda::setCurrentCUDAStream(c10::cuda::getStreamFromPool());
  }}.join();
  EXPECT_EQ(allocated_bytes(), 0U);
  written(size);
}

TEST_P(TorchAllocator, ATensorGoesBackToItsOwnDeviceWhicheverIsCurrent) {
  c10::DataPtr tensor;
  std::size_t idle_row = 0;
  {
    const c10::cuda::CUDAGuard on_second{1};
    written(size);
    caching::emptyCache();
    idle_row = sim::process_bytes(1);
    tensor = written(100_MiB);
  }
  EXPECT_EQ(tensor.device().index(), 1);
  EXPECT_EQ(allocated_bytes(0), 0U);
  EXPECT_EQ(allocated_bytes(1), 100_MiB);
  tensor.clear();
  caching::emptyCache();
  EXPECT_EQ(allocated_bytes(1), 0U);
  EXPECT_EQ(sim::process_bytes(1), idle_row);
}

void use_two_temporaries() {
  const c10::DataPtr result = written(20_MiB);
  written(300_MiB);
  written(400_MiB);
}

TEST_P(TorchAllocator, AGraphsTemporariesShareASegmentOnlyUnderVramkit) {
  const c10::cuda::CUDAStreamGuard on_side{c10::cuda::getStreamFromPool()};
  use_two_temporaries();
  capture(graph_pool, use_two_temporaries);
  EXPECT_EQ(reserved_bytes_of(graph_pool) < 450_MiB, GetParam());
}

TEST_P(TorchAllocator, AGraphThatFitsOnAFullCardIsNotSaidToHaveRunOut) {
  int refusals = 0;
  caching::attachOutOfMemoryObserver([&](auto...) { ++refusals; });
  const c10::cuda::CUDAStreamGuard on_side{c10::cuda::getStreamFromPool()};
  use_two_temporaries();
  caching::emptyCache();
  c10::DataPtr dropped = written(1_GiB);  // counts as room, but no capture can wait for it
  sim::set_neighbour(77, sim::free_bytes() - 390_MiB);
  capture(graph_pool, [&] {
    dropped.clear();
    const c10::DataPtr result = written(20_MiB);
    written(300_MiB);
  });
  EXPECT_EQ(refusals, 0);
  EXPECT_EQ(caching::getDeviceStats(0).num_ooms, 0);
  EXPECT_EQ(reserved_bytes_of(graph_pool), 320_MiB);
}

}  // namespace
