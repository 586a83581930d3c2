// The kernel allocator's logic and its host side, with host threads in place of a kernel's.

#include <support/child.hpp>
#include <support/kernel_actor.hpp>
#include <support/plain_stream.hpp>
#include <vramkit/detail/report/ledgers.hpp>
#include <vramkit/device_heap_size.hpp>
#include <vramkit/process_limit.hpp>
#include <vramkit/report.hpp>
#include <vramkit_sim/sim.hpp>

#include <gmock/gmock.h>

#include <future>
#include <map>
#include <mutex>
#include <random>

namespace {

using namespace vramkit::literals;
using testing::HasSubstr;
using testing::ThrowsMessage;
using vramkit::kernel_allocator;
using vramkit_test::kernel_actor;
namespace kernel = vramkit::detail::kernel;
namespace sim = vramkit_sim;

vramkit::pool limited_pool(std::size_t bytes) {
  vramkit::pool_options options;
  options.limit = bytes;
  return vramkit::pool::create(options);
}

void leave_idle(const vramkit::pool& pool, std::size_t bytes) {
  const vramkit::stream stream;
  pool.deallocate(stream, pool.allocate(stream, bytes), bytes);
  stream.synchronize();
}

/// Whether one block can be had. It is written, which the simulation refuses if it is not backed.
bool serves(const kernel_allocator& allocator, std::size_t bytes) {
  const vramkit::stream stream;
  const kernel_actor thread{allocator};
  void* block = thread.allocate(bytes);
  if (block != nullptr) {
    sim::write(stream, block, bytes);
    stream.synchronize();
  }
  thread.deallocate(block);
  return block != nullptr;
}

/// Fills the heap with blocks of the sizes that `next` gives, empties it, and says how much it
/// took.
template <class Next>
std::size_t capacity(const kernel_allocator& allocator, Next next) {
  const kernel_actor thread{allocator};
  std::vector<void*> blocks;
  std::size_t total = 0;
  for (std::size_t bytes = next(); blocks.emplace_back(thread.allocate(bytes)) != nullptr;
       bytes = next()) {
    total += bytes;
  }
  for (void* block : blocks) {
    thread.deallocate(block);
  }
  return total;
}

/// Live blocks that several threads share. It objects to an overlap.
class live_blocks {
 public:
  void add(void* block, std::size_t bytes) {
    const auto address = reinterpret_cast<std::uintptr_t>(block);
    const std::lock_guard lock{mutex_};
    const auto above = ends_.lower_bound(address + bytes);
    EXPECT_TRUE(above == ends_.begin() || std::prev(above)->second <= address);
    EXPECT_EQ(address % 16, 0U);
    ends_[address] = address + bytes;
    all_.push_back(block);
  }

  /// Null if there are no more than `kept`.
  void* remove(std::size_t random, std::size_t kept) {
    const std::lock_guard lock{mutex_};
    if (all_.size() <= kept) {
      return nullptr;
    }
    void* block = std::exchange(all_[random % all_.size()], all_.back());
    all_.pop_back();
    ends_.erase(reinterpret_cast<std::uintptr_t>(block));
    return block;
  }

 private:
  std::mutex mutex_;
  std::map<std::uintptr_t, std::uintptr_t> ends_;
  std::vector<void*> all_;
};

/// Four threads allocate as warps of any width do, and free each other's blocks at random.
void churn(const kernel_allocator& allocator, live_blocks& live, unsigned seed, std::size_t kept) {
  const kernel_actor actor{allocator};
  const auto work = [&](std::mt19937 random) {
    for (unsigned step = 0; step < 1500; ++step) {
      const auto bytes = static_cast<unsigned>(1 + random() % (16U << (random() % 12)));
      for (void* block : actor.allocate_group(bytes, 1 + random() % 32)) {
        live.add(block, bytes);
      }
      const std::size_t large = 32_KiB + 1 + random() % 300_KiB;
      if (void* block = step % 8 == 0 ? actor.allocate(large) : nullptr) {
        live.add(block, large);
      }
      while (void* block = live.remove(random(), kept)) {
        actor.deallocate(block);
      }
    }
  };
  std::vector<std::future<void>> threads(4);
  for (auto& thread : threads) {
    thread = std::async(std::launch::async, work, std::mt19937{++seed});
  }
}

void expect_no_leak(kernel_allocator& allocator, live_blocks& live) {
  {
    const kernel_actor thread{allocator};
    while (void* block = live.remove(0, 0)) {
      thread.deallocate(block);
    }
  }
  EXPECT_EQ(allocator.failures(nullptr).rejected_frees, 0U);
  allocator.trim();
  EXPECT_EQ(allocator.held_bytes(), 2_MiB);
}

TEST(KernelSizeClasses, EachSizeGetsTheLeastClassThatHoldsIt) {
  for (unsigned bytes = 1; bytes <= kernel::largest_class_bytes; ++bytes) {
    const unsigned size_class = kernel::class_of(bytes);
    const unsigned given = kernel::class_bytes(size_class);
    ASSERT_TRUE(given >= bytes && given % 16 == 0) << bytes;
    ASSERT_LT(given - bytes, std::max(16U, bytes / 4)) << bytes;
    ASSERT_TRUE(size_class == 0 || kernel::class_bytes(size_class - 1) < bytes) << bytes;
  }
}

TEST(KernelHeapSize, CoversWhatARealHeapHeldWithLittleToSpare) {
  // Block size, and how many of them driver 580 fitted in 16 MiB.
  const std::map<std::size_t, std::size_t> held{{1024, 7556},   {2048, 7555},  {3000, 3777},
                                                {10'000, 1259}, {40'000, 315}, {300'000, 52}};
  for (const auto& [bytes, count] : held) {
    EXPECT_GT(vramkit::device_heap_bytes_for(count + 1, bytes), 16_MiB) << bytes;
    EXPECT_LT(vramkit::device_heap_bytes_for(count, bytes), 20_MiB) << bytes;
  }
  EXPECT_EQ(vramkit::device_heap_bytes_for(1, 1), 4_MiB);
  EXPECT_THROW(vramkit::device_heap_bytes_for(0, 16), std::invalid_argument);
  EXPECT_THROW(vramkit::device_heap_bytes_for(SIZE_MAX / 8, 16), std::length_error);
}

TEST(KernelHeap, ServesOneByteToOneGibibyteAndCountsWhatIsLarger) {
  const kernel_allocator allocator;
  EXPECT_EQ(allocator.held_bytes(), 4_MiB);
  for (const std::size_t bytes : {std::size_t{1}, 32_KiB, 32_KiB + 1, 5_MiB, 600_MiB, 1_GiB}) {
    EXPECT_TRUE(serves(allocator, bytes)) << bytes;
  }
  EXPECT_LE(allocator.held_bytes(), 1120_MiB) << "each block starts on the space of the last";
  for (const std::size_t bytes : {std::size_t{0}, 1_GiB + 1, SIZE_MAX}) {
    EXPECT_FALSE(serves(allocator, bytes)) << bytes;
  }
  EXPECT_EQ(allocator.failures(nullptr).too_large, 2U);
  EXPECT_EQ(allocator.failures(nullptr).total(), 2U);
}

TEST(KernelHeap, ThreadsThatFreeInAnyOrderNeitherOverlapNorMakeItCreep) {
  kernel_allocator allocator;
  live_blocks live;
  churn(allocator, live, 0, 20'000);
  const std::size_t settled = allocator.held_bytes();
  for (unsigned round = 1; round < 4; ++round) {
    churn(allocator, live, 10 * round, 20'000);
  }
  EXPECT_LE(allocator.held_bytes(), settled + settled / 4);
  EXPECT_EQ(allocator.failures(nullptr).total(), 0U);
  expect_no_leak(allocator, live);
}

TEST(KernelHeap, StaysIntactAtALimitAndAcrossTrims) {
  kernel_allocator allocator{limited_pool(8_MiB)};
  live_blocks live;
  for (unsigned round = 0; round < 2; ++round) {
    churn(allocator, live, 10 * round, 1000);
    allocator.trim();
  }
  EXPECT_GT(allocator.failures(nullptr).pool_limit, 0U);
  EXPECT_EQ(allocator.failures(nullptr).pool_limit, allocator.failures(nullptr).total());
  expect_no_leak(allocator, live);
}

TEST(KernelHeap, SpaceFreedInOneSizeServesAnyOther) {
  const kernel_allocator allocator{limited_pool(34_MiB)};
  std::mt19937 random;
  EXPECT_GE(capacity(allocator, [&] { return 16 + random() % 4081; }), 27_MiB);
  for (const std::size_t bytes : {std::size_t{64}, 4_KiB, 64_KiB, 256_KiB, 32_MiB, 1_KiB}) {
    EXPECT_EQ(capacity(allocator, [&] { return bytes; }), 32_MiB) << bytes;
  }
}

TEST(KernelHeap, BadFreesAreCountedAndIgnored) {
  kernel_allocator allocator;
  {
    const kernel_actor thread{allocator};
    for (const std::size_t bytes : {std::size_t{48}, 1_MiB}) {
      auto* block = static_cast<char*>(thread.allocate(bytes));
      thread.deallocate(block + 16);
      thread.deallocate(block);
      thread.deallocate(block);
    }
    thread.deallocate(&allocator);
    thread.deallocate(nullptr);
  }
  EXPECT_EQ(allocator.failures(nullptr).rejected_frees, 5U);
  EXPECT_GT(allocator.trim(), 0U);
  EXPECT_EQ(allocator.held_bytes(), 2_MiB);
}

TEST(KernelAllocator, TrimKeepsOnlyPagesWithLiveBlocksAndGrowthRefillsTheGaps) {
  kernel_allocator allocator;
  std::vector<void*> blocks(600);
  {
    const kernel_actor thread{allocator};
    std::generate(blocks.begin(), blocks.end(), [&] { return thread.allocate(1_MiB); });
    std::for_each(blocks.begin(), blocks.end() - 1, [&](void* block) { thread.deallocate(block); });
  }
  const std::size_t row = sim::process_bytes();
  const std::size_t trimmed = allocator.trim();
  EXPECT_EQ(trimmed, row - sim::process_bytes());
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
  const vramkit::stream captured;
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
