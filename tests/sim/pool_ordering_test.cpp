// The simulated driver aborts on any unordered reuse, so each write below is also a check.

#include <support/plain_stream.hpp>
#include <vramkit/device_buffer.hpp>
#include <vramkit/pool.hpp>
#include <vramkit/stream.hpp>
#include <vramkit_sim/sim.hpp>

#include <gmock/gmock.h>

#include <array>
#include <random>
#include <thread>
#include <vector>

namespace {

using namespace vramkit::literals;
using vramkit_test::make_plain_stream;
namespace sim = vramkit_sim;

class PoolOrdering : public testing::Test {
 protected:
  PoolOrdering() { sim::set_progress(sim::progress::manual); }

  static vramkit::pool make_pool(vramkit::memory_limit limit = {}) {
    vramkit_test::use_device();
    vramkit::pool_options options;
    options.limit = limit;
    return vramkit::pool::create(options);
  }

  void* write_new(vramkit::stream_ref stream, std::size_t bytes) const {
    void* block = pool.allocate(stream, bytes);
    sim::write(stream.get(), block, bytes);
    return block;
  }

  void* use_once(vramkit::stream_ref stream, std::size_t bytes) const {
    void* block = write_new(stream, bytes);
    pool.deallocate(stream, block, bytes);
    return block;
  }

  /// Afterwards the stream's last small free has no event. It would have one if it emptied the
  /// pool.
  void make_hot(vramkit::stream_ref stream) const {
    void* resident = pool.allocate(CU_STREAM_PER_THREAD, 1);
    for (int i = 0; i < 100; ++i) {
      use_once(stream, 4_KiB);
    }
    pool.deallocate(CU_STREAM_PER_THREAD, resident, 1);
  }

  vramkit::pool pool = make_pool();
  vramkit_test::plain_stream a = make_plain_stream();
  vramkit_test::plain_stream b = make_plain_stream();
};

TEST_F(PoolOrdering, TheFreeingStreamReusesAtOnceAndOthersOnlyWhenItsWorkIsDone) {
  void* block = use_once(a.get(), 8_MiB);
  EXPECT_EQ(use_once(a.get(), 8_MiB), block);
  void* meanwhile = write_new(b.get(), 8_MiB);
  EXPECT_NE(meanwhile, block);
  sim::finish(a.get());
  EXPECT_EQ(use_once(b.get(), 8_MiB), block);
  EXPECT_EQ(sim::calls("cuStreamWaitEvent"), 0U);
  EXPECT_EQ(sim::blocking_calls(), 0U);
}

TEST_F(PoolOrdering, ALargeBlockPassesAlongAChainOfBusyStreamsBehindGpuWaits) {
  const auto c = make_plain_stream();
  const sim::gate held{a.get()};
  void* block = use_once(a.get(), 256_MiB);
  EXPECT_EQ(use_once(b.get(), 256_MiB), block);
  EXPECT_EQ(use_once(c.get(), 256_MiB), block);
  EXPECT_EQ(pool.trim(), 0U);
  EXPECT_EQ(sim::blocking_calls(), 0U);
}

TEST_F(PoolOrdering, PreferringOverlapAStreamNeverWaitsForTheOneBeforeItYetThePoolStaysBounded) {
  vramkit::pool_options options;
  options.prefer_overlap = true;
  pool = vramkit::pool::create(options);
  const std::vector<vramkit::stream> streams(6);
  void* previous = nullptr;
  for (std::size_t turn = 0; turn < 60; ++turn) {
    void* block = nullptr;
    for (int layer = 0; layer < 10; ++layer) {
      block = use_once(streams[turn % streams.size()], 256_MiB);
    }
    EXPECT_NE(block, std::exchange(previous, block));
  }
  EXPECT_LE(pool.stats().peak_held_bytes, 3 * 256_MiB);
  EXPECT_EQ(sim::blocking_calls(), 0U);
}

TEST_F(PoolOrdering, AWindowStaysMappedUntilTheWorkThroughItIsDone) {
  std::mt19937 random{1};
  std::array<std::pair<void*, std::size_t>, 12> live{};
  for (int step = 0; step < 2000; ++step) {
    auto& [block, bytes] = live.at(random() % live.size());
    pool.deallocate(a.get(), block, bytes);
    bytes = (1 + (random() % 64)) * 1_MiB;
    block = write_new(a.get(), bytes);
    if (step % 500 == 499) {
      sim::finish(a.get());
    }
  }
  EXPECT_GT(sim::calls("cuMemUnmap"), 0U) << "no window was ever given up";
}

TEST_F(PoolOrdering, ABlockFreedOnAnotherStreamFollowsThatStream) {
  void* block = write_new(a.get(), 256_MiB);
  vramkit_test::order_streams(a.get(), b.get());
  sim::read(b.get(), block, 256_MiB);
  pool.deallocate(b.get(), block, 256_MiB);
  EXPECT_EQ(use_once(a.get(), 256_MiB), block);
}

TEST_F(PoolOrdering, AReusedHandleIsANewStream) {
  make_hot(a.get());
  void* block = use_once(a.get(), 4_KiB);
  CUstream handle = a.get();
  a.reset();
  a = make_plain_stream();
  ASSERT_EQ(a.get(), handle);
  EXPECT_NE(use_once(a.get(), 4_KiB), block);
}

TEST_F(PoolOrdering, AFreeOnAReusedHandleIsNotCoveredByTheOldStreamsEvents) {
  make_hot(a.get());
  void* block = pool.allocate(a.get(), 4_KiB);
  vramkit_test::order_streams(a.get(), b.get());
  a.reset();
  a = make_plain_stream();
  vramkit_test::order_streams(b.get(), a.get());
  const sim::gate held{a.get()};
  sim::write(a.get(), block, 4_KiB);
  pool.deallocate(a.get(), block, 4_KiB);
  sim::finish_all();
  EXPECT_EQ(pool.trim(), 0U);
  EXPECT_NE(use_once(b.get(), 4_KiB), block);
}

TEST_F(PoolOrdering, OnlyAWaitThatTheUserAsksForReclaimsADestroyedStreamsTail) {
  pool = make_pool(2_MiB);
  make_hot(a.get());
  a.reset();
  sim::finish_all();
  EXPECT_EQ(pool.trim(), 0U);
  EXPECT_THROW(use_once(b.get(), 2_MiB), vramkit::out_of_memory);
  EXPECT_EQ(sim::calls("cuCtxSynchronize"), 0U);
  EXPECT_EQ(pool.synchronize_and_trim(), 2_MiB);
  use_once(b.get(), 2_MiB);
}

TEST_F(PoolOrdering, TheLastTryIsReachedHoweverManyPagesAreIdle) {
  pool = make_pool(512_MiB);
  use_once(a.get(), 510_MiB);
  sim::finish_all();
  use_once(a.get(), 4_KiB);
  use_once(a.get(), 512_MiB);
  EXPECT_EQ(sim::blocking_calls(), 1U);
}

TEST_F(PoolOrdering, TwoTailsDoNotSwallowTheOldHoleBetweenThem) {
  make_hot(a.get());
  void* first = write_new(a.get(), 256_KiB);
  std::vector<void*> blocks(1000);
  for (void*& block : blocks) {
    block = write_new(a.get(), 256_KiB);
  }
  write_new(a.get(), 256_KiB);
  blocks.push_back(first);
  for (void* block : blocks) {
    pool.deallocate(a.get(), block, 256_KiB);
  }
  sim::finish_all();
  EXPECT_GE(pool.trim(), 240_MiB);
}

TEST_F(PoolOrdering, AHopelessRequestWaitsForNothing) {
  pool = make_pool(64_MiB);
  use_once(a.get(), 32_MiB);
  EXPECT_THROW(use_once(b.get(), 66_MiB), vramkit::out_of_memory);
  EXPECT_EQ(pool.stats().held_bytes, 32_MiB);
  EXPECT_EQ(sim::blocking_calls(), 0U);
}

TEST_F(PoolOrdering, ATailKeepsOnlyItsOwnPagesFromTrim) {
  make_hot(a.get());
  std::vector<void*> blocks(20);
  for (void*& block : blocks) {
    block = write_new(a.get(), 512_KiB);
  }
  for (void* block : blocks) {
    pool.deallocate(a.get(), block, 512_KiB);
  }
  make_hot(a.get());
  sim::finish_all();
  EXPECT_GE(pool.trim(), 8_MiB);
  EXPECT_EQ(pool.stats().held_bytes, 2_MiB);
  EXPECT_EQ(pool.synchronize_and_trim(), 2_MiB);
}

TEST_F(PoolOrdering, AnOwningStreamIsKeptUntilItsTailHasAnEvent) {
  const std::size_t streams = sim::live().streams;
  make_hot(vramkit::stream{});
  EXPECT_EQ(pool.trim(), 0U);
  EXPECT_EQ(sim::live().streams, streams);
  sim::finish_all();
  EXPECT_EQ(pool.trim(), 2_MiB);
}

TEST_F(PoolOrdering, EachThreadsDefaultStreamIsItsOwnEvenAfterTheThreadEnds) {
  std::vector<void*> blocks(3);
  for (void*& block : blocks) {
    std::thread{[&] {
      vramkit_test::use_device();
      make_hot(CU_STREAM_PER_THREAD);
      block = use_once(CU_STREAM_PER_THREAD, 4_KiB);
    }}.join();
  }
  EXPECT_NE(blocks[0], blocks[1]);
  EXPECT_NE(blocks[1], blocks[2]);
}

TEST_F(PoolOrdering, AThreadWithNoContextCanUseEveryKindOfStream) {
  std::thread{[&] {
    for (CUstream stream : {CU_STREAM_LEGACY, CU_STREAM_PER_THREAD, a.get()}) {
      pool.deallocate(stream, pool.allocate(stream, 4_MiB), 4_MiB);
    }
    EXPECT_EQ(vramkit::detail::current_context(), nullptr);
  }}.join();
  sim::finish_all();
  pool.trim();
  EXPECT_EQ(pool.stats().held_bytes, 0U);
}

TEST_F(PoolOrdering, TheLegacyStreamGetsNoEventWhileABlockingStreamCaptures) {
  const auto blocking = make_plain_stream(CU_STREAM_DEFAULT);
  use_once(a.get(), 256_MiB);
  vramkit_test::begin_capture(blocking.get());
  pool.deallocate(CU_STREAM_LEGACY, pool.allocate(CU_STREAM_LEGACY, 256_MiB), 256_MiB);
  EXPECT_TRUE(vramkit_test::end_capture(blocking.get()));
}

TEST_F(PoolOrdering, PendingWorkTravelsWithMovedPagesAndRepeatsCostNoMapping) {
  std::vector<void*> blocks(16);
  for (void*& block : blocks) {
    block = write_new(a.get(), 32_MiB);
  }
  for (std::size_t i = 0; i < blocks.size(); i += 2) {
    pool.deallocate(a.get(), blocks[i], 32_MiB);
  }
  use_once(b.get(), 200_MiB);
  const auto mappings = sim::calls("cuMemMap");
  for (int i = 0; i < 10; ++i) {
    use_once(a.get(), 32_MiB);
    use_once(i % 2 == 0 ? a.get() : b.get(), 200_MiB);
  }
  EXPECT_EQ(sim::calls("cuMemMap"), mappings);
  EXPECT_EQ(pool.stats().peak_held_bytes, 512_MiB);
  EXPECT_EQ(sim::blocking_calls(), 0U);
}

TEST_F(PoolOrdering, AHotStreamSeldomRecordsEvents) {
  make_hot(a.get());
  const vramkit::device_buffer<char> resident(1, a.get(), pool);
  const auto before = sim::calls("cuEventRecord");
  for (int i = 0; i < 10'000; ++i) {
    use_once(a.get(), 4_KiB);
  }
  EXPECT_LT(sim::calls("cuEventRecord") - before, 100U);
}

TEST_F(PoolOrdering, ShortLivedStreamsLeaveNothingBehind) {
  sim::set_progress(sim::progress::random_lag, 1);
  for (int i = 0; i < 20'000; ++i) {
    const auto brief = make_plain_stream();
    use_once(brief.get(), 4_KiB);
    if (i % 100 == 0) {
      make_hot(brief.get());
    }
  }
  EXPECT_LE(pool.stats().peak_held_bytes, 6_MiB);
  EXPECT_LT(sim::live().events, 1000U);
}

}  // namespace
