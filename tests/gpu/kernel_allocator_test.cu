#include <vramkit/detail/report/ledgers.hpp>
#include <vramkit/device_buffer.hpp>
#include <vramkit/installed_kernel_allocator.cuh>
#include <vramkit/report.hpp>
#include <vramkit/stream.hpp>

#include <cuda_runtime.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <vector>

namespace {

using namespace vramkit::literals;
using vramkit::kernel_allocator;
using vramkit::kernel_allocator_ref;
using counter = unsigned long long;

struct slot {
  unsigned* block;
};

struct tally {
  counter bytes;
  counter nulls;
  counter damaged;
};

__device__ unsigned scramble(unsigned n) {
  n = (n ^ (n >> 16U)) * 0x7FEB352DU;
  n = (n ^ (n >> 15U)) * 0x846CA68BU;
  return n ^ (n >> 16U);
}

/// A block's first word is its size, and the others follow from that and from its address.
__device__ unsigned pattern(const unsigned* block, unsigned bytes, unsigned index) {
  return static_cast<unsigned>(reinterpret_cast<std::uintptr_t>(block) >> 4U) * 31 + bytes + index;
}

__device__ unsigned* make_block(kernel_allocator_ref heap, unsigned bytes, tally* out) {
  auto* block = static_cast<unsigned*>(heap.allocate(bytes));
  if (block == nullptr) {
    atomicAdd(&out->nulls, 1);
    return nullptr;
  }
  atomicAdd(&out->bytes, bytes);
  block[0] = bytes;
  for (unsigned index = 1; index < bytes / 4; ++index) {
    block[index] = pattern(block, bytes, index);
  }
  return block;
}

__device__ void check_and_free(kernel_allocator_ref heap, unsigned* block, tally* out) {
  if (block == nullptr) {
    return;
  }
  const unsigned bytes = block[0];
  bool intact = bytes >= 4 && reinterpret_cast<std::uintptr_t>(block) % 16 == 0;
  for (unsigned index = 1; intact && index < bytes / 4; ++index) {
    intact = block[index] == pattern(block, bytes, index);
  }
  if (!intact) {
    atomicAdd(&out->damaged, 1);
  }
  atomicAdd(&out->bytes, -counter{bytes});
  block[0] = 0;  // so that a second owner would notice
  heap.deallocate(block);
}

__device__ unsigned thread_index() { return blockIdx.x * blockDim.x + threadIdx.x; }

__global__ void make_each(kernel_allocator_ref heap, unsigned bytes, slot* slots, tally* out) {
  slots[thread_index()].block = make_block(heap, bytes, out);
}

__global__ void free_each(kernel_allocator_ref heap, slot* slots, tally* out) {
  check_and_free(heap, slots[thread_index()].block, out);
  slots[thread_index()].block = nullptr;
}

/// Most threads put a new block in a random slot and free what was there. High slots are hit
/// seldom, so their blocks live long.
__global__ void swap_blocks(kernel_allocator_ref heap, unsigned round, slot* slots,
                            unsigned slot_count, tally* out) {
  const unsigned random = scramble(thread_index() + scramble(round));
  if (random % 5 == 0) {
    return;
  }
  const unsigned most = random % 2048 == 1 ? 150'000U : 16U << (random / 5 % 9);
  unsigned* block = make_block(heap, 4 + scramble(random) % most, out);
  const unsigned place = scramble(~random) % (slot_count >> (random / 64 % 4));
  __threadfence();
  const counter old =
      atomicExch(reinterpret_cast<counter*>(slots + place), reinterpret_cast<counter>(block));
  __threadfence();
  check_and_free(heap, reinterpret_cast<unsigned*>(old), out);
}

__global__ void touch_ends(kernel_allocator_ref heap, std::size_t bytes, slot* slots) {
  auto* block = heap.allocate<char>(bytes);
  if (block != nullptr) {
    block[0] = 1;
    block[bytes - 1] = 1;
  }
  slots[0].block = reinterpret_cast<unsigned*>(block);
  heap.deallocate(block);
}

/// Allocates only once the host is sure to be inside its next call.
__global__ void allocate_late(kernel_allocator_ref heap) {
  for (int naps = 0; naps < 200; ++naps) {
    __nanosleep(100'000);
  }
  heap.deallocate(heap.allocate(32 << 20));
}

__global__ void never_loaded() {}

struct counted {
  __device__ explicit counted(tally* to) : out{to} { atomicAdd(&out->bytes, 1); }
  __device__ ~counted() { atomicAdd(&out->bytes, 10); }
  tally* out;
};

__global__ void use_installed(tally* out) {
  const kernel_allocator_ref heap = vramkit::installed_kernel_allocator();
  heap.destroy(heap.create<counted>(out));
  const auto* plain = heap.create<const tally>(counter{1}, counter{2}, counter{3});
  out->damaged += plain != nullptr && plain->nulls != 2 ? 1 : 0;
  heap.destroy(plain);
  out->nulls += heap.allocate<double>(SIZE_MAX / 8 + 2) == nullptr ? 1 : 0;
  out->nulls += heap.allocate(0) == nullptr ? 1 : 0;
}

vramkit::pool limited_pool(std::size_t bytes) {
  vramkit::pool_options options;
  options.limit = bytes;
  return vramkit::pool::create(options);
}

class KernelAllocator : public testing::Test {
 protected:
  static constexpr unsigned slot_count = 1U << 18U;

  // Loading a kernel may wait for the device and hold up the driver, so all are loaded first.
  KernelAllocator() {
    cudaFuncAttributes loaded{};
    EXPECT_EQ(cudaFuncGetAttributes(&loaded, make_each), cudaSuccess);
    EXPECT_EQ(cudaFuncGetAttributes(&loaded, free_each), cudaSuccess);
    EXPECT_EQ(cudaFuncGetAttributes(&loaded, swap_blocks), cudaSuccess);
    EXPECT_EQ(cudaFuncGetAttributes(&loaded, touch_ends), cudaSuccess);
  }

  template <class T>
  static T read(const T* source) {
    T value{};
    EXPECT_EQ(cudaGetLastError(), cudaSuccess);
    EXPECT_EQ(cudaDeviceSynchronize(), cudaSuccess);
    EXPECT_EQ(cudaMemcpy(&value, source, sizeof(T), cudaMemcpyDeviceToHost), cudaSuccess);
    return value;
  }

  void make(const kernel_allocator& allocator, unsigned count, unsigned bytes) {
    make_each<<<count / 256, 256, 0, stream>>>(allocator.ref(stream), bytes, slots.data(),
                                               out.data());
  }
  void free_all(const kernel_allocator& allocator) {
    free_each<<<slot_count / 256, 256, 0, stream>>>(allocator.ref(stream), slots.data(),
                                                    out.data());
  }
  bool serves(const kernel_allocator& allocator, std::size_t bytes) {
    auto result = vramkit::device_buffer<slot>::filled(1, {}, stream);
    touch_ends<<<1, 1, 0, stream>>>(allocator.ref(stream), bytes, result.data());
    return read(result.data()).block != nullptr;
  }

  void expect_all_intact(kernel_allocator& allocator) {
    free_all(allocator);
    EXPECT_EQ(read(out.data()).damaged, 0U);
    EXPECT_EQ(read(out.data()).bytes, 0U);
    EXPECT_EQ(allocator.failures(stream).rejected_frees, 0U);
    EXPECT_EQ(allocator.failures(stream).total(), read(out.data()).nulls);
    allocator.trim();
    EXPECT_EQ(allocator.held_bytes(), 2_MiB);
  }

  vramkit::stream stream;
  vramkit::device_buffer<slot> slots = vramkit::device_buffer<slot>::filled(slot_count, {}, stream);
  vramkit::device_buffer<tally> out = vramkit::device_buffer<tally>::filled(1, {}, stream);
};

TEST_F(KernelAllocator, GrowsUnderAFullGridAndTheReportExplainsIt) {
  const auto unattributed = vramkit::report().unattributed_bytes;
  ASSERT_TRUE(unattributed) << vramkit::report();
  {
    kernel_allocator allocator;
    EXPECT_EQ(allocator.held_bytes(), 4_MiB);
    make(allocator, slot_count, 2048);
    EXPECT_EQ(read(out.data()).bytes, 512_MiB);
    EXPECT_LE(allocator.held_bytes(), 640_MiB);
    EXPECT_EQ(vramkit::report().unattributed_bytes, unattributed) << vramkit::report();
    EXPECT_EQ(read(read(slots.data() + 7).block), 2048U) << "cudaMemcpy reads a block";
    expect_all_intact(allocator);
    EXPECT_EQ(vramkit::report().unattributed_bytes, unattributed) << vramkit::report();
  }
  EXPECT_EQ(vramkit::report().unattributed_bytes, unattributed) << vramkit::report();
}

TEST_F(KernelAllocator, ServesOneByteToOneGibibyte) {
  const kernel_allocator allocator;
  for (const std::size_t bytes : {std::size_t{1}, 32_KiB, 32_KiB + 1, 5_MiB, 1_GiB}) {
    EXPECT_TRUE(serves(allocator, bytes)) << bytes;
  }
  EXPECT_LE(allocator.held_bytes(), 1200_MiB);
  EXPECT_FALSE(serves(allocator, 1_GiB + 1));
  EXPECT_EQ(allocator.failures(stream).too_large, 1U);
}

TEST_F(KernelAllocator, ThousandsOfThreadsGetLargeBlocksAtOnce) {
  kernel_allocator allocator;
  make(allocator, 4096, 3 * 65536);
  EXPECT_EQ(read(out.data()).bytes, 768_MiB);
  EXPECT_LE(allocator.held_bytes(), 960_MiB);
  expect_all_intact(allocator);
}

TEST_F(KernelAllocator, NeitherOverlapsNorCreepsInAThousandRoundsOnTwoStreams) {
  kernel_allocator allocator;
  const vramkit::stream other;
  stream.synchronize();
  std::size_t settled = 0;
  for (unsigned round = 0; round < 1000; ++round) {
    for (const vramkit::stream& on : {stream, other}) {
      swap_blocks<<<128, 256, 0, on>>>(allocator.ref(on),
                                       2 * round + (on.get() == other.get() ? 1 : 0), slots.data(),
                                       slot_count, out.data());
    }
    if (round == 200) {
      EXPECT_GT(read(out.data()).bytes, 100_MiB);
      settled = allocator.held_bytes();
    }
  }
  const tally end = read(out.data());
  std::cout << "live " << end.bytes / 1_MiB << " MiB, held " << settled / 1_MiB
            << " after 200 rounds and " << allocator.held_bytes() / 1_MiB << " after 1,000\n";
  EXPECT_EQ(end.nulls, 0U);
  // One step of growth is a sixteenth.
  EXPECT_LE(allocator.held_bytes(), settled + settled / 12);
  expect_all_intact(allocator);
}

TEST_F(KernelAllocator, StaysIntactWhileItRunsOutOfRoomAgainAndAgain) {
  kernel_allocator allocator{limited_pool(24_MiB)};
  for (unsigned round = 0; round < 40; ++round) {
    swap_blocks<<<512, 256, 0, stream>>>(allocator.ref(stream), round, slots.data(), slot_count,
                                         out.data());
  }
  EXPECT_GT(read(out.data()).nulls, 0U);
  EXPECT_EQ(allocator.failures(stream).pool_limit, read(out.data()).nulls);
  expect_all_intact(allocator);
}

TEST_F(KernelAllocator, AtALimitItReturnsNullAndFreedSpaceServesAnySize) {
  kernel_allocator allocator{limited_pool(128_MiB)};
  for (const unsigned bytes : {1024U, 640U, 32768U}) {
    make(allocator, slot_count, bytes);
    EXPECT_GE(read(out.data()).bytes, 120_MiB) << bytes;
    EXPECT_EQ(allocator.held_bytes(), 128_MiB);
    free_all(allocator);
  }
  EXPECT_EQ(allocator.failures(stream).pool_limit, read(out.data()).nulls);
  EXPECT_TRUE(serves(allocator, 124_MiB));
  expect_all_intact(allocator);
}

TEST_F(KernelAllocator, WithoutGrowthItHasWhatWasReserved) {
  vramkit::kernel_allocator_options options;
  options.grows = false;
  kernel_allocator allocator{vramkit::default_pool(), options};
  allocator.reserve(64_MiB);
  make(allocator, slot_count, 512);
  EXPECT_EQ(read(out.data()).bytes, 64_MiB);
  EXPECT_EQ(allocator.failures(stream).growth_is_off, slot_count / 2);
  expect_all_intact(allocator);
}

TEST_F(KernelAllocator, ABlockedHostCostsNullsAndNoHang) {
  vramkit::kernel_allocator_options options;
  options.patience = std::chrono::milliseconds{100};
  kernel_allocator allocator{vramkit::default_pool(), options};
  {
    const auto blocked = vramkit::detail::ledger_of({}).lock_growth();
    make(allocator, slot_count, 256);
    EXPECT_GT(read(out.data()).nulls, 0U);
  }
  EXPECT_EQ(allocator.failures(stream).timed_out, read(out.data()).nulls);
  expect_all_intact(allocator);
  // On a busy card, growing can outlast so short a patience.
  bool recovers = false;
  for (int attempt = 0; attempt < 50 && !recovers; ++attempt) {
    recovers = serves(allocator, 64_MiB);
  }
  EXPECT_TRUE(recovers);
  EXPECT_EQ(allocator.failures(stream).total(), allocator.failures(stream).timed_out);
}

TEST_F(KernelAllocator, GrowsWhileTheMainThreadIsInsideTheDriver) {
  vramkit::kernel_allocator_options options;
  options.patience = std::chrono::milliseconds{300};
  void* memory = nullptr;
  const auto during = [&](const char* name, const auto& call) {
    const kernel_allocator allocator{vramkit::default_pool(), options};
    allocate_late<<<1, 1>>>(allocator.ref(nullptr));
    call();
    EXPECT_EQ(allocator.failures(nullptr).total(), 0U) << name;
  };
  during("a first launch", [] { never_loaded<<<1, 1>>>(); });
  during("cudaMalloc", [&] { cudaMalloc(&memory, 64_MiB); });
  during("cudaMemcpy", [&] { cudaMemcpy(memory, "text", 4, cudaMemcpyHostToDevice); });
  during("cudaFree", [&] { cudaFree(memory); });
  during("cudaMallocHost", [&] { cudaMallocHost(&memory, 4_MiB); });
  during("cudaFreeHost", [&] { cudaFreeHost(memory); });
  during("another allocator", [] { kernel_allocator{}.trim(); });
}

TEST_F(KernelAllocator, TrimAndDestructionFollowTheKernels) {
  kernel_allocator allocator;
  make(allocator, slot_count, 1024);
  EXPECT_LT(allocator.trim(), 64_MiB);
  free_all(allocator);
  EXPECT_GE(allocator.trim(), 256_MiB);
  make(kernel_allocator{}, slot_count, 1024);
  const tally end = read(out.data());
  EXPECT_EQ(end.bytes, 256_MiB);
  EXPECT_EQ(end.nulls + end.damaged, 0U);
}

TEST_F(KernelAllocator, GrowsDuringACaptureAndUnderItsGraph) {
  kernel_allocator allocator;
  const vramkit::stream captured;
  const kernel_allocator_ref heap = allocator.ref(captured);
  make(allocator, slot_count, 256);
  ASSERT_EQ(cudaStreamBeginCapture(captured, cudaStreamCaptureModeGlobal), cudaSuccess);
  free_each<<<slot_count / 256, 256, 0, captured>>>(heap, slots.data(), out.data());
  make_each<<<slot_count / 256, 256, 0, captured>>>(heap, 1024, slots.data(), out.data());
  stream.synchronize();
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t runnable = nullptr;
  ASSERT_EQ(cudaStreamEndCapture(captured, &graph), cudaSuccess);
  ASSERT_EQ(cudaGraphInstantiate(&runnable, graph), cudaSuccess);
  ASSERT_EQ(cudaGraphLaunch(runnable, captured), cudaSuccess);
  EXPECT_EQ(read(out.data()).bytes, 256_MiB);
  expect_all_intact(allocator);
}

TEST_F(KernelAllocator, AnInstalledRefCreatesAndDestroys) {
  use_installed<<<1, 1, 0, stream>>>(out.data());
  EXPECT_EQ(read(out.data()).bytes, 0U) << "none is installed yet";
  const kernel_allocator allocator;
  vramkit::install_kernel_allocator(allocator, stream);
  use_installed<<<1, 1, 0, stream>>>(out.data());
  const tally end = read(out.data());
  EXPECT_EQ(end.bytes, 11U);
  EXPECT_EQ(end.nulls, 4U);
  EXPECT_EQ(end.damaged, 0U);
  EXPECT_EQ(allocator.failures(stream).too_large, 1U);
}

TEST_F(KernelAllocator, LeavesAKernelRoomForFullBlocksOfThreads) {
  cudaFuncAttributes built{};
  ASSERT_EQ(cudaFuncGetAttributes(&built, make_each), cudaSuccess);
  EXPECT_EQ(built.maxThreadsPerBlock, 1024) << built.numRegs << " registers";
}

TEST(KernelAllocatorDeathTest, AProgramMayExitOrResetWithOneAlive) {
  const auto exit_with_two = [] {
    static const kernel_allocator global;
    const kernel_allocator never_destroyed;
    std::exit(EXIT_SUCCESS);  // NOLINT(concurrency-mt-unsafe): that is the test
  };
  EXPECT_EXIT(exit_with_two(), testing::ExitedWithCode(EXIT_SUCCESS), "^$");
  ASSERT_EQ(cudaFree(nullptr), cudaSuccess);
  {
    const kernel_allocator allocator;
    ASSERT_EQ(cudaDeviceReset(), cudaSuccess);
    EXPECT_THROW(static_cast<void>(allocator.ref(nullptr)), vramkit::error);
    ASSERT_EQ(cudaFree(nullptr), cudaSuccess);
    EXPECT_THROW(static_cast<void>(allocator.ref(nullptr)), vramkit::error);
  }
  EXPECT_EQ(vramkit::detail::ledger_of({}).page_bytes(), 0U);
}

}  // namespace
