// A pool that is short of room, or has company.

#include <support/plain_stream.hpp>
#include <vramkit/device_buffer.hpp>
#include <vramkit/pool.hpp>
#include <vramkit/process_limit.hpp>
#include <vramkit/report.hpp>
#include <vramkit/stream.hpp>

#include <gmock/gmock.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <random>
#include <thread>
#include <utility>
#include <vector>

namespace {

using namespace vramkit::literals;
using testing::_;
using testing::AllOf;
using testing::FieldsAre;
using testing::Ge;
using testing::HasSubstr;
using testing::Le;
using testing::Lt;
using vramkit::memory_bound;
using vramkit_test::must;

vramkit::pool pool_limited_to(vramkit::memory_limit limit) {
  vramkit_test::use_device();
  vramkit::pool_options options;
  options.limit = limit;
  return vramkit::pool::create(options);
}

/// Allocates, and keeps, blocks of one size until it is refused.
vramkit::out_of_memory exhaust(const vramkit::pool& pool, std::size_t bytes) {
  try {
    for (;;) {
      static_cast<void>(pool.allocate(CU_STREAM_LEGACY, bytes));
    }
  } catch (const vramkit::out_of_memory& refusal) {
    return refusal;
  }
}

using block_list = std::vector<std::pair<void*, std::size_t>>;

/// From the addresses alone. Under a limit of 1 GiB or less, every page has 2 MiB.
std::size_t bytes_of_pages_under(const block_list& blocks) {
  std::vector<std::uintptr_t> pages;
  for (const auto& [block, bytes] : blocks) {
    const auto start = reinterpret_cast<std::uintptr_t>(block);
    for (auto page = start / 2_MiB; bytes > 0 && page <= (start + bytes - 1) / 2_MiB; ++page) {
      pages.push_back(page);
    }
  }
  std::sort(pages.begin(), pages.end());
  return static_cast<std::size_t>(std::unique(pages.begin(), pages.end()) - pages.begin()) * 2_MiB;
}

/// Each step frees what a slot holds, and puts so many bytes there.
using slot_trace = std::vector<std::pair<std::size_t, std::size_t>>;

std::size_t peak_held_by_the_drivers_pool(const slot_trace& trace, std::size_t slots,
                                          CUstream stream) {
  CUmemoryPool drivers = nullptr;
  must(VRAMKIT_DRIVER(cuDeviceGetDefaultMemPool)(&drivers, 0));
  std::vector<CUdeviceptr> blocks(slots);
  cuuint64_t peak = 0;
  for (const auto& [slot, bytes] : trace) {
    if (blocks[slot] != 0) {
      must(VRAMKIT_DRIVER(cuMemFreeAsync)(std::exchange(blocks[slot], 0), stream));
    }
    if (bytes != 0) {
      must(VRAMKIT_DRIVER(cuMemAllocAsync)(&blocks[slot], bytes, stream));
    }
    cuuint64_t held = 0;
    must(VRAMKIT_DRIVER(cuMemPoolGetAttribute)(drivers, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT,
                                               &held));
    peak = std::max(peak, held);
  }
  return peak;
}

TEST(Crowding, ALongMixedTraceIsRefusedOnlyWhatDoesNotFitBesideTheLivePages) {
  constexpr std::size_t limit = 256_MiB;
  const auto pool = pool_limited_to(limit);
  const vramkit::stream stream;
  std::mt19937_64 random{11};
  block_list blocks(80);
  slot_trace granted;
  std::size_t live = 0;
  std::size_t peak_live = 0;
  std::size_t refusals = 0;
  for (int step = 0; step < 5000; ++step) {
    const std::size_t slot = random() % blocks.size();
    auto& [block, bytes] = blocks[slot];
    pool.deallocate(stream, std::exchange(block, nullptr), bytes);
    live -= std::exchange(bytes, 0);
    const std::size_t scale = 1_KiB << (random() % 17);
    const std::size_t wanted = std::min(1 + (random() % scale), limit - live);
    try {
      block = pool.allocate(stream, wanted);
      live += bytes = wanted;
    } catch (const vramkit::out_of_memory& refusal) {
      ++refusals;
      ASSERT_GT(bytes_of_pages_under(blocks) + wanted, limit) << step << ": " << refusal.what();
    }
    granted.emplace_back(slot, bytes);
    peak_live = std::max(peak_live, live);
  }
  EXPECT_GT(refusals, 0U) << "the trace never pressed on the limit";
  EXPECT_LE(pool.stats().peak_held_bytes, limit);
  std::cout << refusals << " refusals; for a peak of " << peak_live / 1_MiB
            << " MiB live, the pool held " << pool.stats().peak_held_bytes / 1_MiB
            << " MiB and cudaMallocAsync, with no limit, "
            << peak_held_by_the_drivers_pool(granted, blocks.size(), stream) / 1_MiB << '\n';
}

TEST(Crowding, AFullCardAndALimitGiveDifferentErrorsWithEveryFigure) {
  const auto tight = pool_limited_to(16_MiB);
  EXPECT_THAT(
      exhaust(tight, 5_MiB).shortage(),
      FieldsAre(memory_bound::pool_limit, false, 5_MiB, 15_MiB, 16_MiB, 1_MiB, 16_MiB, Ge(1_GiB)));

  const auto roomy = pool_limited_to(1_GiB);
  static_cast<void>(roomy.allocate(CU_STREAM_LEGACY, 15_MiB));
  for (std::size_t piece = 16_GiB; piece >= 2_MiB; piece /= 2) {
    for (CUdeviceptr taken = 0; VRAMKIT_DRIVER(cuMemAlloc_v2)(&taken, piece) == CUDA_SUCCESS;) {
    }
  }
  const vramkit::out_of_memory full = exhaust(roomy, 5_MiB);
  EXPECT_THAT(full.shortage(), FieldsAre(memory_bound::device_memory, false, 5_MiB, 15_MiB, 16_MiB,
                                         1_MiB, 1_GiB, Lt(64_MiB)));
  EXPECT_THAT(full.what(), AllOf(HasSubstr("the device's free memory"), HasSubstr("5.0 MiB"),
                                 HasSubstr("In use 15.0 MiB"), HasSubstr("held 16.0 MiB"),
                                 HasSubstr("largest free block 1.0 MiB"), HasSubstr("limit 1")));
}

TEST(Crowding, EmptyBuffersFromManyThreadsChangeNoCounter) {
  const auto pool = pool_limited_to(2_MiB);
  const vramkit::stream stream;
  const vramkit::device_buffer<char> filler(2_MiB, stream, pool);
  std::array<std::thread, 4> threads;
  for (std::thread& thread : threads) {
    thread = std::thread{[&] {
      for (int round = 0; round < 500; ++round) {
        vramkit::device_buffer<int> made(0, CU_STREAM_PER_THREAD, pool);
        vramkit::device_buffer<int> moved = std::move(made);
        made = moved.clone(stream);
        ASSERT_EQ(made.data(), nullptr);
      }
    }};
  }
  for (std::thread& thread : threads) {
    thread.join();
  }
  EXPECT_THAT(pool.stats(), FieldsAre(2_MiB, 0U, 0U, 0U, 2_MiB, 2_MiB, 1U, 0U, _, 0U));
}

/// Before CUDA has started here, so that the child can start it.
pid_t run_in_child(void (*body)()) {
  std::cout.flush();
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    EXPECT_NO_THROW(body());
    std::cout.flush();
    std::_Exit(testing::Test::HasFailure() ? EXIT_FAILURE : EXIT_SUCCESS);
  }
  return child;
}

/// A process finds its row by taking pages and watching which row follows.
void stop_while_looking_for_the_row() {
  auto& api = vramkit::detail::process_wide<vramkit::detail::loaded_driver>().api;
  static const auto create_page = api.page_create;
  api.page_create = [](auto... arguments) {
    const CUresult result = create_page(arguments...);
    EXPECT_EQ(raise(SIGSTOP), 0);
    return result;
  };
  vramkit_test::use_device();
  static_cast<void>(vramkit::report());
}

void fill_two_gibibytes() {
  EXPECT_EQ(vramkit::set_process_limit(2_GiB), 2_GiB);
  EXPECT_EQ(exhaust(vramkit::default_pool(), 24_MiB).shortage().bound, memory_bound::process_limit);
  const vramkit::memory_report report = vramkit::report();
  EXPECT_THAT(report.process_bytes.value_or(0), AllOf(Le(2_GiB), Ge(2_GiB - 64_MiB))) << report;
  EXPECT_EQ(report.unattributed_bytes, 0) << report;
}

TEST(Crowding, ProcessesGetTheSameLimitInBytesThoughOneIsStuckLookingForItsRow) {
  const pid_t stuck = run_in_child(stop_while_looking_for_the_row);
  ASSERT_GT(stuck, 0);
  int status = -1;
  ASSERT_EQ(waitpid(stuck, &status, WUNTRACED), stuck);
  ASSERT_TRUE(WIFSTOPPED(status));
  for (const pid_t child : {run_in_child(fill_two_gibibytes), run_in_child(fill_two_gibibytes),
                            run_in_child(fill_two_gibibytes)}) {
    EXPECT_EQ(waitpid(child, &status, 0), child);
    EXPECT_EQ(status, 0);
  }
  kill(stuck, SIGKILL);
  waitpid(stuck, nullptr, 0);
}

}  // namespace
