// The kernel allocator's host side, with host threads in place of a kernel's.

#include <support/child.hpp>
#include <support/kernel_heaps.hpp>
#include <support/plain_stream.hpp>
#include <vramkit/detail/report/ledgers.hpp>
#include <vramkit/process_limit.hpp>
#include <vramkit/report.hpp>
#include <vramkit_sim/sim.hpp>

#include <gmock/gmock.h>

namespace {

using namespace vramkit::literals;
using testing::HasSubstr;
using testing::ThrowsMessage;
using vramkit::kernel_allocator;
using vramkit_test::capacity;
using vramkit_test::kernel_actor;
using vramkit_test::limited_pool;
using vramkit_test::serves;
namespace sim = vramkit_sim;

void leave_idle(const vramkit::pool& pool, std::size_t bytes) {
  const vramkit::stream stream{vramkit::stream_kind::non_blocking};
  pool.deallocate(stream, pool.allocate(stream, bytes), bytes);
  stream.synchronize();
}

TEST(KernelAllocator, TrimKeepsOnlyPagesWithLiveBlocksAndGrowthRefillsTheGaps) {
  kernel_allocator allocator;
  std::vector<void*> blocks(600);
  {
    const kernel_actor thread{allocator};
    std::generate(blocks.begin(), blocks.end(), [&] { return thread.allocate(1_MiB); });
    std::for_each(blocks.begin(), blocks.end() - 1, [&](void* block) { thread.deallocate(block); });
  }
  // The heap may grow ahead right up to the trim, so only the peak says what there was.
  const std::size_t trimmed = allocator.trim();
  EXPECT_EQ(trimmed, sim::peak_process_bytes() - sim::process_bytes());
  EXPECT_LE(allocator.held_bytes(), 80_MiB);
  vramkit_test::use_device();
  allocator.declare_use(nullptr);
  sim::write(nullptr, blocks.back(), 1_MiB);
  EXPECT_LT(kernel_actor{allocator}.allocate(200_MiB), blocks.back());
}

TEST(KernelAllocator, IsALineInTheReportAndLeavesNothingBehind) {
  const auto pool = vramkit::pool::create();
  const auto unattributed = vramkit::report().unattributed_bytes;
  {
    kernel_allocator allocator{pool};
    allocator.reserve(1_GiB);
    const vramkit::memory_report report = vramkit::report();
    EXPECT_EQ(report.pools.back().name, "kernel allocator");
    EXPECT_EQ(report.pools.back().stats.held_bytes, 1034_MiB);
    EXPECT_EQ(report.unattributed_bytes, unattributed);
    EXPECT_EQ(pool.stats().held_bytes, 0U);
    vramkit_test::use_device();
    sim::set_progress(sim::progress::manual);
    allocator.declare_use(nullptr);
    sim::write(nullptr, kernel_actor{allocator}.allocate(1_GiB), 1_GiB);
  }
  EXPECT_EQ(vramkit::report().pools.size(), 1U);
  EXPECT_EQ(sim::live().handles + sim::live().reserved_address_bytes, 0U);
}

TEST(KernelAllocator, SharesThePoolsLimitAndTakesItsIdlePages) {
  const auto pool = limited_pool(128_MiB);
  leave_idle(pool, 100_MiB);
  kernel_allocator allocator{pool};
  EXPECT_FALSE(serves(allocator, 200_MiB));
  EXPECT_EQ(allocator.held_bytes(), 4_MiB) << "a hopeless request takes nothing";
  leave_idle(pool, 100_MiB);
  EXPECT_TRUE(serves(allocator, 100_MiB));
  EXPECT_LE(allocator.held_bytes() + pool.stats().held_bytes, 128_MiB);
  EXPECT_EQ(pool.available_bytes(), 128_MiB - allocator.held_bytes());
  EXPECT_THROW(leave_idle(pool, 100_MiB), vramkit::out_of_memory);
  EXPECT_THAT([&] { allocator.reserve(128_MiB); },
              ThrowsMessage<vramkit::out_of_memory>(HasSubstr("the pool's limit")));
  allocator.trim();
  EXPECT_NO_THROW(leave_idle(pool, 100_MiB));
}

TEST(KernelAllocator, ObeysTheProcessLimitAndTheCardAfterTakingASiblingsIdlePages) {
  const kernel_allocator allocator;
  const auto sibling = vramkit::pool::create();
  leave_idle(sibling, 400_MiB);
  vramkit::set_process_limit(1_GiB);
  EXPECT_TRUE(serves(allocator, 400_MiB));
  EXPECT_FALSE(serves(allocator, 600_MiB));
  EXPECT_LE(sim::peak_process_bytes(), 1_GiB);
  vramkit::set_process_limit(8_GiB);
  sim::set_neighbour(7, sim::free_bytes() - 64_MiB);
  EXPECT_FALSE(serves(allocator, 600_MiB));
  EXPECT_EQ(allocator.failures(nullptr).process_limit, 1U);
  EXPECT_EQ(allocator.failures(nullptr).device_memory, 1U);
}

TEST(KernelAllocator, AFailedDriverCallCostsOneNullAndNoMemory) {
  kernel_allocator allocator;
  for (const char* function : {"cuMemCreate", "cuMemMap", "cuMemSetAccess"}) {
    for (const unsigned nth : {1U, 2U}) {
      sim::fail_call(function, nth, CUDA_ERROR_UNKNOWN);
      EXPECT_FALSE(serves(allocator, 512_MiB)) << function;
      EXPECT_EQ(sim::live().handle_bytes, 4_MiB) << function;
    }
  }
  EXPECT_EQ(allocator.failures(nullptr).driver_error, 6U);
  EXPECT_THAT(allocator.failures(nullptr).driver_message, HasSubstr("granting access"));
  EXPECT_TRUE(serves(allocator, 512_MiB));
}

TEST(KernelAllocator, ASilentHostCostsNullsUntilItAnswers) {
  vramkit::kernel_allocator_options options;
  options.patience = std::chrono::milliseconds{200};
  const kernel_allocator allocator{vramkit::default_pool(), options};
  {
    const kernel_actor thread{allocator};
    const auto blocked = vramkit::detail::ledger_of({}).lock_growth();
    // If each waited in full, this would outlast the test's time limit.
    for (int request = 0; request < 1000; ++request) {
      ASSERT_EQ(thread.allocate(8_MiB), nullptr);
    }
  }
  EXPECT_EQ(allocator.failures(nullptr).timed_out, 1000U);
  EXPECT_TRUE(serves(allocator, 8_MiB));
}

TEST(KernelAllocator, WithoutGrowthItHasWhatWasReserved) {
  vramkit::kernel_allocator_options options;
  options.grows = false;
  kernel_allocator allocator{vramkit::default_pool(), options};
  allocator.reserve(16_MiB);
  allocator.reserve(1_MiB);
  EXPECT_EQ(capacity(allocator, [] { return 512U; }), 16_MiB);
  EXPECT_EQ(allocator.failures(nullptr).growth_is_off, 1U);
}

TEST(KernelAllocator, GrowthNeitherWaitsNorRuinsACapture) {
  const kernel_allocator allocator;
  const kernel_actor thread{allocator};
  const vramkit::stream captured{vramkit::stream_kind::non_blocking};
  vramkit_test::begin_capture(captured);
  static_cast<void>(allocator.ref(captured));
  const std::uint64_t waits = sim::blocking_calls();
  EXPECT_NE(thread.allocate(100_MiB), nullptr);
  EXPECT_EQ(sim::blocking_calls(), waits);
  EXPECT_TRUE(vramkit_test::end_capture(captured));
}

TEST(KernelAllocator, TrimAndDestructionWaitForItsStreamsAloneUnlessOneMayBeGone) {
  std::optional<kernel_allocator> allocator{std::in_place};
  sim::set_progress(sim::progress::manual);
  const auto leave_work_on = [&](vramkit::stream_ref stream) {
    static_cast<void>(allocator->ref(stream));
    const kernel_actor thread{*allocator};
    void* block = thread.allocate(64_MiB);
    sim::write(stream.get(), block, 64_MiB);
    thread.deallocate(block);
  };
  leave_work_on(vramkit::stream{});
  EXPECT_GE(allocator->trim(), 64_MiB);
  leave_work_on(vramkit::stream{});
  allocator.emplace();
  EXPECT_EQ(sim::calls("cuCtxSynchronize"), 0U);
  vramkit_test::use_device();
  leave_work_on(vramkit_test::make_plain_stream().get());
  EXPECT_GE(allocator->trim(), 64_MiB);
  leave_work_on(vramkit_test::make_plain_stream().get());
}

TEST(KernelAllocator, SaysSoAfterADeviceResetAndStillReturnsItsPages) {
  {
    const kernel_allocator allocator;
    vramkit_test::must(VRAMKIT_DRIVER(cuDevicePrimaryCtxReset_v2)(0));
    EXPECT_THAT([&] { return allocator.ref(nullptr); },
                ThrowsMessage<vramkit::error>(HasSubstr("was reset")));
  }
  EXPECT_EQ(sim::live().handles, 0U);
}

TEST(KernelAllocator, AForkedChildDestroysItWithNoDriverCallAndNoHang) {
  std::optional<kernel_allocator> allocator{std::in_place};
  const std::uint64_t calls = sim::calls();
  const int status = vramkit_test::exit_status_of([&] {
    allocator.reset();
    return sim::calls() == calls ? EXIT_SUCCESS : EXIT_FAILURE;
  });
  EXPECT_EQ(status, 0);
}

TEST(KernelAllocator, BadArgumentsAreNamed) {
  vramkit::kernel_allocator_options options;
  options.patience = {};
  EXPECT_THAT([&] { kernel_allocator(vramkit::default_pool(), options); },
              ThrowsMessage<std::invalid_argument>(HasSubstr("patience of 0 ms")));
  EXPECT_THROW(kernel_allocator{limited_pool(3_MiB)}, vramkit::out_of_memory);
  EXPECT_THROW(kernel_allocator{}.reserve(SIZE_MAX), std::length_error);
  EXPECT_THROW(kernel_allocator{}.reserve(1024_GiB), vramkit::out_of_memory);
  EXPECT_EQ(sim::live().handles, 0U);
}

}  // namespace
