// How a kernel allocator's heap places blocks, with host threads in place of a kernel's.

#include <support/kernel_heaps.hpp>
#include <vramkit/device_heap_size.hpp>
#include <vramkit/types/literals.hpp>

#include <gtest/gtest.h>

#include <future>
#include <map>
#include <mutex>
#include <random>

namespace {

using namespace vramkit::literals;
using vramkit::kernel_allocator;
using vramkit_test::capacity;
using vramkit_test::kernel_actor;
using vramkit_test::limited_pool;
using vramkit_test::serves;
namespace kernel = vramkit::detail::kernel;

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
    ASSERT_LT(given - bytes, std::max(16U, bytes / 8)) << bytes;
    ASSERT_TRUE(size_class == 0 || kernel::class_bytes(size_class - 1) < bytes) << bytes;
  }
}

// `kernel_allocated` asks for no more than an over-aligned type's size.
TEST(KernelHeap, AlignsABlockAsFarAsItsSizeAllows) {
  const kernel_allocator allocator;
  const kernel_actor thread{allocator};
  for (std::size_t bytes = 16; bytes <= 3 * 64_KiB; bytes += bytes < 32_KiB ? 16 : 4_KiB) {
    const std::size_t alignment = std::min(bytes & -bytes, 64_KiB);
    for (void* block : {thread.allocate(bytes), thread.allocate(bytes), thread.allocate(bytes)}) {
      ASSERT_NE(block, nullptr);
      ASSERT_EQ(reinterpret_cast<std::uintptr_t>(block) % alignment, 0U) << bytes;
      thread.deallocate(block);
    }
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

TEST(KernelHeap, AfterItHasEmptiedASmallBlockGoesLowAgain) {
  const kernel_allocator allocator{limited_pool(66_MiB)};
  const kernel_actor thread{allocator};
  std::vector<void*> blocks(32_MiB / 4_KiB + 16);
  std::generate(blocks.begin(), blocks.end(), [&] { return thread.allocate(4_KiB); });
  for (void* block : blocks) {
    thread.deallocate(block);
  }
  ASSERT_NE(thread.allocate(4_KiB), nullptr);
  EXPECT_NE(thread.allocate(48_MiB), nullptr);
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

}  // namespace
