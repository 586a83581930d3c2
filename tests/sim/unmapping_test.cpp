// An unmap may wait for the device, and other threads spin for an arena's lock. So no path may
// unmap under one.

#include <support/driver.hpp>
#include <support/plain_stream.hpp>
#include <support/pool_checks.hpp>
#include <support/pool_inspector.hpp>
#include <vramkit/vramkit.hpp>
#include <vramkit_sim/sim.hpp>

#include <gtest/gtest.h>

#include <chrono>
#include <cstddef>
#include <future>
#include <mutex>
#include <random>
#include <thread>
#include <utility>
#include <vector>

namespace {

using namespace vramkit::literals;
using vramkit_test::pool_inspector;
namespace sim = vramkit_sim;

class Unmapping : public testing::Test {
 protected:
  Unmapping() {
    sim::before_call("cuMemUnmap", [this] {
      ++unmaps;
      pool_inspector::arenas(pool).for_each([](vramkit::detail::arena& next) {
        EXPECT_TRUE((std::unique_lock{next, std::try_to_lock}.owns_lock()));
      });
    });
  }
  ~Unmapping() override {
    sim::before_call("cuMemUnmap", {});
    vramkit_test::validate(pool);
  }

  /// Leaves every other block of 2 MiB free, so that a larger one needs a window.
  void scatter() {
    std::vector<void*> blocks(16);
    for (void*& block : blocks) {
      block = pool.allocate(stream, 2_MiB);
    }
    for (std::size_t i = 0; i < blocks.size(); i += 2) {
      pool.deallocate(stream, blocks[i], 2_MiB);
    }
  }

  vramkit::pool pool = vramkit::pool::create();
  vramkit::stream stream;
  std::size_t unmaps = 0;
};

TEST_F(Unmapping, ATrimHoldsNoArenasLock) {
  scatter();
  pool.deallocate(stream, pool.allocate(stream, 6_MiB), 6_MiB);
  EXPECT_EQ(pool.synchronize_and_trim(), 16_MiB);
  EXPECT_EQ(unmaps, 11U) << "eight pages, three of them in a window too";
}

TEST_F(Unmapping, APageThatTheDriverWillNotUnmapGoesWithTheNextTrim) {
  pool.deallocate(stream, pool.allocate(stream, 2_MiB), 2_MiB);
  sim::fail_call("cuMemUnmap", 1, CUDA_ERROR_UNKNOWN);
  EXPECT_THROW(pool.synchronize_and_trim(), vramkit::error);
  EXPECT_EQ(pool.stats().held_bytes, 2_MiB);
  EXPECT_EQ(pool.trim(), 2_MiB);
  EXPECT_EQ(sim::live().mappings, 0U);
}

TEST_F(Unmapping, SuchAPageIsStillAvailableAndGoesBeforeThePoolGrows) {
  const std::size_t available = pool.available_bytes();
  for (const bool asks : {true, false}) {
    pool.deallocate(stream, pool.allocate(stream, 256_MiB), 256_MiB);
    sim::fail_call("cuMemUnmap", 1, CUDA_ERROR_UNKNOWN);
    EXPECT_THROW(pool.synchronize_and_trim(), vramkit::error);
    EXPECT_TRUE(!asks || pool.available_bytes() == available);
  }
  static_cast<void>(pool.allocate(stream, 256_MiB));
  EXPECT_EQ(pool.stats().peak_held_bytes, 256_MiB);
}

TEST_F(Unmapping, NorDoesGrowthThatFails) {
  sim::fail_call("cuMemSetAccess", 1, CUDA_ERROR_UNKNOWN);
  EXPECT_THROW(static_cast<void>(pool.allocate(stream, 100_MiB)), vramkit::error);
  EXPECT_GT(unmaps, 0U);
  EXPECT_EQ(pool.stats().held_bytes, 0U);
}

TEST_F(Unmapping, NorDoesAWindowThatFailsAfterGrowth) {
  scatter();
  const std::size_t mappings = sim::live().mappings;
  sim::fail_call("cuMemSetAccess", 2, CUDA_ERROR_UNKNOWN);
  EXPECT_THROW(static_cast<void>(pool.allocate(stream, 32_MiB)), vramkit::error);
  EXPECT_GT(unmaps, 8U);
  EXPECT_EQ(pool.stats().held_bytes, 32_MiB);
  EXPECT_EQ(sim::live().mappings, mappings);
}

TEST_F(Unmapping, NorDoesTheEvictionOfWindows) {
  std::mt19937 random{1};
  std::vector<std::pair<void*, std::size_t>> blocks(40);
  for (int step = 0; step < 20'000 && unmaps == 0; ++step) {
    auto& [block, bytes] = blocks[random() % blocks.size()];
    pool.deallocate(stream, block, bytes);
    stream.synchronize();
    bytes = 2_MiB * (1 + random() % 64);
    block = pool.allocate(stream, bytes);
  }
  EXPECT_GT(unmaps, 0U);
}

TEST_F(Unmapping, AnotherThreadMayTakeTheIdlePagesThatGrowthCountedOn) {
  scatter();
  void* taken = nullptr;
  sim::before_call("cuMemCreate", [&] {
    if (taken == nullptr) {
      std::thread{[&] { taken = pool.allocate(stream, 2_MiB); }}.join();
    }
  });
  void* block = pool.allocate(stream, 32_MiB);
  sim::before_call("cuMemCreate", {});
  sim::write(stream, block, 32_MiB);
  EXPECT_NE(taken, nullptr);
  EXPECT_EQ(pool.stats().held_bytes, 50_MiB) << "no more than the live blocks need";
}

TEST(UnlockedGrowth, ATrimMeanwhileLeavesTheKeptPages) {
  vramkit::pool_options options;
  options.kept_bytes = 256_MiB;
  const auto pool = vramkit::pool::create(options);
  std::size_t trimmed = SIZE_MAX;
  sim::before_call("cuMemSetAccess", [&] {
    if (trimmed == SIZE_MAX) {
      std::thread{[&] { trimmed = pool.trim(); }}.join();
    }
  });
  static_cast<void>(pool.allocate(nullptr, 320_MiB));
  sim::before_call("cuMemSetAccess", {});
  EXPECT_EQ(trimmed, 0U);
}

TEST(UnlockedGrowth, ARefusalDoesNotWaitForAnotherThreadsTrim) {
  vramkit::pool_options options;
  options.backend = vramkit::pool_backend::segments;
  options.limit = 32_MiB;
  const auto pool = vramkit::pool::create(options);
  pool.deallocate(nullptr, pool.allocate(nullptr, 2_MiB), 2_MiB);
  std::future<void> refusal;
  sim::before_call("cuMemFree", [&] {
    refusal =
        std::async(std::launch::async, [&] { static_cast<void>(pool.allocate(nullptr, 1_GiB)); });
    EXPECT_EQ(refusal.wait_for(std::chrono::seconds{10}), std::future_status::ready);
  });
  pool.synchronize_and_trim();
  sim::before_call("cuMemFree", {});
  EXPECT_THROW(refusal.get(), vramkit::out_of_memory);
}

}  // namespace
