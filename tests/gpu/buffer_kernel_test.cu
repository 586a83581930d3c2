#include <vramkit/device_buffer.hpp>
#include <vramkit/stream.hpp>

#include <cuda_runtime.h>
#include <gmock/gmock.h>

#include <cstddef>
#include <cstdlib>
#include <iostream>
#include <optional>
#include <thread>
#include <vector>

namespace {

using testing::Each;
using testing::ElementsAre;
using vramkit::device_span;
using buffer = vramkit::device_buffer<int>;

constexpr std::size_t count = 4096;
constexpr long long delay_cycles = 100'000'000;  // Tens of milliseconds: far longer than any call.

__global__ void set_after(long long cycles, device_span<int> out, int value) {
  const long long start = clock64();
  while (clock64() - start < cycles) {
  }
  for (std::size_t i = threadIdx.x; i < out.size(); i += blockDim.x) {
    out[i] = value;
  }
}

__global__ void sum_halves(device_span<const int> in, device_span<int> sums) {
  const std::size_t half = in.size() / 2;
  int sum = 0;
  for (const int value : in.subspan(threadIdx.x * half, half)) {
    sum += value;
  }
  sums[threadIdx.x] = sum;
}

void set_slowly(buffer& x, int value) {
  set_after<<<1, 256, 0, x.stream().get()>>>(delay_cycles, x, value);
}

void stall(cudaStream_t stream) { set_after<<<1, 1, 0, stream>>>(delay_cycles, {}, 0); }

class BufferKernels : public testing::Test {
 protected:
  // Loading a kernel, or the driver's first copy or memset, may wait for the whole device and so
  // hide a missing order.
  void SetUp() override {
    set_after<<<1, 1, 0, first>>>(0, x, 0);
    ASSERT_THAT(x.clone(second).to_host(), Each(0));
    ASSERT_EQ(cudaDeviceSynchronize(), cudaSuccess);
    vramkit::fill(x, 1);
  }

  vramkit::stream first;
  vramkit::stream second;
  buffer x = buffer::filled(count, 1, first);
  buffer y = buffer::filled(count, 2, second);
};

TEST_F(BufferKernels, TakeBuffersSlicesAndViews) {
  const auto in = buffer::from_host({1, 2, 3, 4, 5, 6}, first);
  buffer sums(2, first);
  sum_halves<<<1, 2, 0, first>>>(in, sums);
  EXPECT_THAT(sums.to_host(), ElementsAre(6, 15));
  sum_halves<<<1, 2, 0, first>>>(in.slice(2, 4), sums.view());
  EXPECT_THAT(sums.to_host(), ElementsAre(7, 11));
  EXPECT_EQ(cudaGetLastError(), cudaSuccess);
}

// Shows that the delay is long enough for the tests below to fail without their ordering.
TEST_F(BufferKernels, BareViewsAreNotOrdered) {
  set_slowly(x, 7);
  vramkit::copy_async(x.view(), y);
  EXPECT_THAT(y.to_host(), Each(1));
  EXPECT_THAT(x.to_host(), Each(7));
}

TEST_F(BufferKernels, ACopyWaitsForItsSourceToBeWritten) {
  set_slowly(x, 7);
  vramkit::copy_async(x, y);
  EXPECT_THAT(y.to_host(), Each(7));
}

TEST_F(BufferKernels, ASourceIsNotOverwrittenBeforeItIsCopied) {
  stall(second);
  vramkit::copy_async(x.slice(0, count), y);
  vramkit::fill_async(x, 9);
  EXPECT_THAT(y.to_host(), Each(1));
}

TEST_F(BufferKernels, ASourceIsNotReusedBeforeItIsCloned) {
  stall(second);
  const buffer twin = x.clone(second);
  x = {};
  const auto successor = buffer::filled(count, 9, first);
  EXPECT_THAT(twin.to_host(), Each(1));
}

TEST_F(BufferKernels, ANewStreamAndAResizeFollowEarlierKernels) {
  set_slowly(x, 7);
  x.set_stream(second);
  x.resize(count / 2);
  EXPECT_THAT(x.to_host(), Each(7));
}

TEST_F(BufferKernels, AnExitedThreadsDefaultStreamIsWaitedFor) {
  std::thread{[&] {
    ASSERT_EQ(cudaSetDevice(0), cudaSuccess);
    x.set_stream(cudaStreamPerThread);
    set_slowly(x, 7);
  }}.join();
  vramkit::copy_async(x, y);
  EXPECT_THAT(y.to_host(), Each(7));
}

TEST_F(BufferKernels, ACapturedFillReplaysAndRefusalsSpareTheCapture) {
  auto points = vramkit::device_buffer<int3>::filled(1000, {0, 0, 0}, first);
  std::optional<buffer> doomed{std::in_place, count, first};
  ASSERT_EQ(cudaStreamBeginCapture(first, cudaStreamCaptureModeGlobal), cudaSuccess);
  vramkit::fill_async(points, {1, 2, 3});
  EXPECT_THROW((void)x.element(0), vramkit::error);
  EXPECT_THROW(vramkit::copy_async(x, y), vramkit::error);
  EXPECT_THROW(x.resize(1), vramkit::error);
  EXPECT_EQ(y.element(0), 2);
  doomed.reset();
  cudaGraph_t graph = nullptr;
  ASSERT_EQ(cudaStreamEndCapture(first, &graph), cudaSuccess);
  EXPECT_EQ(points.element(999).z, 0);

  cudaGraphExec_t executable = nullptr;
  ASSERT_EQ(cudaGraphInstantiate(&executable, graph, 0), cudaSuccess);
  ASSERT_EQ(cudaGraphLaunch(executable, first), cudaSuccess);
  EXPECT_THAT(points.to_host(), Each(testing::FieldsAre(1, 2, 3)));
  EXPECT_EQ(cudaGraphExecDestroy(executable), cudaSuccess);
  EXPECT_EQ(cudaGraphDestroy(graph), cudaSuccess);
}

__global__ void overrun(device_span<int> values) { values.subspan(values.size(), 1)[0] = 1; }

[[noreturn]] void read_after_a_trap() {
  auto x = buffer::filled(8, 0, cudaStreamLegacy);
  overrun<<<1, 1>>>(x);
  try {
    (void)x.element(0);
  } catch (const vramkit::error& error) {
    std::cerr << error.what();
    x = {};
    std::_Exit(error.cause() == vramkit::error_cause::earlier_fault ? 0 : 1);
  }
  std::_Exit(2);
}

TEST(BufferKernelsDeathTest, ABadSubspanTrapsAndIsReportedAsTheKernelsFault) {
  EXPECT_EXIT(read_after_a_trap(), testing::ExitedWithCode(0), "an earlier kernel faulted");
}

}  // namespace
