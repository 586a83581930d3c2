// The simulated driver aborts on any unordered reuse, so each write below is also a check.

#include <support/graph.hpp>
#include <vramkit/detail/ordering/graph_lifetime.hpp>
#include <vramkit/vramkit.hpp>
#include <vramkit_sim/sim.hpp>

#include <gmock/gmock.h>

#include <memory>
#include <stdexcept>
#include <thread>

namespace {

using namespace vramkit::literals;
using vramkit_test::make_plain_stream;
namespace sim = vramkit_sim;

class DeclaredUse : public testing::Test {
 protected:
  static void SetUpTestSuite() {
    sim::machine_config machine;
    machine.devices.resize(2);
    sim::configure(machine);
  }

  static vramkit::pool make_pool(vramkit::memory_limit limit = {}) {
    sim::set_progress(sim::progress::manual);
    vramkit_test::use_device();
    vramkit::pool_options options;
    options.limit = limit;
    return vramkit::pool::create(options);
  }

  void* use_once(vramkit::stream_ref stream, std::size_t bytes) const {
    void* block = pool.allocate(stream, bytes);
    sim::write(stream.get(), block, bytes);
    pool.deallocate(stream, block, bytes);
    return block;
  }

  /// Written on `a`, read on `reader`, and freed on `a`.
  void* share_once(vramkit::stream_ref reader, std::size_t bytes) const {
    void* block = pool.allocate(a.get(), bytes);
    sim::write(a.get(), block, bytes);
    vramkit_test::order_streams(a.get(), reader.get());
    pool.declare_use(reader, block);
    sim::read(reader.get(), block, bytes);
    pool.deallocate(a.get(), block, bytes);
    return block;
  }

  vramkit::pool pool = make_pool();
  vramkit_test::plain_stream a = make_plain_stream();
  vramkit_test::plain_stream b = make_plain_stream();
};

TEST_F(DeclaredUse, TheFreeWaitsForTheOtherStreamWithoutHoldingUpItsOwn) {
  const sim::gate held{b.get()};
  void* block = share_once(b.get(), 8_MiB);
  void* meanwhile = pool.allocate(a.get(), 8_MiB);
  EXPECT_NE(meanwhile, block);
  sim::write(a.get(), meanwhile, 8_MiB);
  vramkit_test::must(VRAMKIT_DRIVER(cuStreamSynchronize)(a.get()));
  EXPECT_EQ(pool.trim(), 0U);
  EXPECT_EQ(pool.stats().in_use_bytes, 8_MiB);

  b.reset();
  held.open();
  sim::finish_all();
  EXPECT_EQ(use_once(a.get(), 8_MiB), block);
}

TEST_F(DeclaredUse, TheFreeingStreamAloneCostsNothing) {
  void* block = share_once(a.get(), 8_MiB);
  EXPECT_EQ(use_once(a.get(), 8_MiB), block);
}

TEST_F(DeclaredUse, AHostThatRunsFarAheadDoesNotGrowThePoolWithoutEnd) {
  for (int i = 0; i < 200; ++i) {
    share_once(b.get(), 16_MiB);
  }
  EXPECT_LE(pool.stats().peak_held_bytes, 128_MiB);
  EXPECT_EQ(sim::blocking_calls(), 0U);
}

TEST_F(DeclaredUse, AtALimitTheBlockIsReusedBehindAWaitOnTheGpu) {
  pool = make_pool(8_MiB);
  void* block = share_once(b.get(), 8_MiB);
  EXPECT_EQ(use_once(a.get(), 8_MiB), block);
  EXPECT_EQ(sim::blocking_calls(), 0U);
  share_once(b.get(), 8_MiB);
  use_once(a.get(), 4_KiB);
}

TEST_F(DeclaredUse, AnOwningOrPerThreadStreamMayEndBeforeTheFree) {
  void* block = pool.allocate(a.get(), 8_MiB);
  {
    const vramkit::stream owning;
    pool.declare_use(owning, block);
    sim::read(owning, block, 8_MiB);
  }
  std::thread{[&] {
    vramkit_test::use_device();
    pool.declare_use(CU_STREAM_PER_THREAD, block);
    sim::read(CU_STREAM_PER_THREAD, block, 8_MiB);
  }}.join();
  pool.deallocate(a.get(), block, 8_MiB);
  sim::finish(a.get());
  EXPECT_NE(use_once(a.get(), 8_MiB), block);
  EXPECT_EQ(pool.synchronize_and_trim(), 16_MiB);
}

TEST_F(DeclaredUse, AStreamThatHasBegunToCaptureIsSparedAndItsEarlierWorkStillCounts) {
  void* block = pool.allocate(a.get(), 8_MiB);
  pool.declare_use(b.get(), block);
  sim::read(b.get(), block, 8_MiB);
  vramkit_test::begin_capture(b.get());
  pool.deallocate(a.get(), block, 8_MiB);
  EXPECT_TRUE(vramkit_test::end_capture(b.get()));
  sim::finish(a.get());
  EXPECT_EQ(pool.trim(), 0U);
  EXPECT_EQ(pool.synchronize_and_trim(), 8_MiB);
}

TEST_F(DeclaredUse, AGraphGetsNoSpaceThatItsOwnStreamsEarlierWorkStillUses) {
  void* busy = use_once(a.get(), 8_MiB);
  vramkit_test::begin_capture(a.get());
  EXPECT_NE(use_once(a.get(), 8_MiB), busy);
  vramkit_test::launch(vramkit_test::instantiate(vramkit_test::finish_capture(a.get())), b.get());
  sim::finish(a.get());
  EXPECT_EQ(pool.trim(), 8_MiB) << "the launch has not finished";
  sim::finish(b.get());
  EXPECT_EQ(pool.trim(), 8_MiB);
}

TEST_F(DeclaredUse, AnEventThatAPassingCaptureSwallowedIsNotReliedOn) {
  void* block = pool.allocate(a.get(), 8_MiB);
  pool.declare_use(b.get(), block);
  sim::read(b.get(), block, 8_MiB);
  // As if `b`'s own thread captured a whole graph around the free's event.
  static auto* record = vramkit::detail::cuda().event_record;
  static CUstream captured = b.get();
  auto& api = vramkit::detail::process_wide<vramkit::detail::loaded_driver>().api;
  api.event_record = [](CUevent event, CUstream stream) {
    if (stream != captured) {
      return record(event, stream);
    }
    vramkit_test::begin_capture(stream);
    const CUresult result = record(event, stream);
    vramkit_test::end_capture(stream);
    return result;
  };
  pool.deallocate(a.get(), block, 8_MiB);
  api.event_record = record;
  sim::finish(a.get());
  EXPECT_EQ(pool.trim(), 0U);
  EXPECT_EQ(pool.synchronize_and_trim(), 8_MiB);
}

TEST_F(DeclaredUse, SmallBlocksShareTheirEventsButNotWithAStreamThatTookOverTheHandle) {
  const std::uint64_t before = sim::calls("cuEventCreate");
  for (int i = 0; i < 2000; ++i) {
    share_once(b.get(), 4_KiB);
  }
  EXPECT_LE(sim::calls("cuEventCreate") - before, 2000U + 50U) << "one a turn is the test's own";
  pool.synchronize_and_trim();

  const sim::gate held{b.get()};
  share_once(b.get(), 4_KiB);
  CUstream handle = b.get();
  b.reset();
  b = make_plain_stream();
  ASSERT_EQ(b.get(), handle);
  share_once(b.get(), 4_KiB);
  sim::finish_all();
  EXPECT_EQ(pool.trim(), 0U);
}

TEST_F(DeclaredUse, AStreamThatTookOverTheHandleAfterACaptureMarksNothing) {
  void* older = pool.allocate(a.get(), 8_MiB);
  const sim::gate held{a.get()};
  sim::write(a.get(), older, 8_MiB);
  vramkit_test::begin_capture(a.get());
  pool.deallocate(a.get(), older, 8_MiB);
  ASSERT_TRUE(vramkit_test::end_capture(a.get()));
  a.reset();
  a = make_plain_stream();
  use_once(a.get(), 4_KiB);
  sim::finish_all();
  EXPECT_NE(use_once(a.get(), 8_MiB), older);
}

TEST_F(DeclaredUse, AnOutputThatIsFreedInALaterCaptureWhichFailedWaitsForItsOrdinaryUse) {
  vramkit_test::begin_capture(a.get());
  void* output = pool.allocate(a.get(), 8_MiB);
  auto graph = vramkit_test::finish_capture(a.get());
  sim::write(a.get(), output, 8_MiB);
  vramkit_test::begin_capture(a.get());
  ASSERT_NE(VRAMKIT_DRIVER(cuStreamSynchronize)(a.get()), CUDA_SUCCESS);
  pool.deallocate(a.get(), output, 8_MiB);
  ASSERT_FALSE(vramkit_test::end_capture(a.get()));
  graph.reset();
  EXPECT_EQ(pool.trim(), 0U);
}

TEST_F(DeclaredUse, APinnedBufferThatEndsInEachCaptureComesBackWhenTheStreamIsNamedAgain) {
  for (int turn = 0; turn < 50; ++turn) {
    vramkit::pinned_buffer<char> staging(1_MiB);
    staging.declare_use(a.get());
    vramkit_test::begin_capture(a.get());
    staging = {};
    ASSERT_TRUE(vramkit_test::end_capture(a.get()));
    sim::finish_all();
  }
  EXPECT_LE(sim::live().pinned_bytes, 3_MiB);
}

TEST_F(DeclaredUse, OnlyALiveBlocksStartIsAccepted) {
  char* block = static_cast<char*>(pool.allocate(a.get(), 4_KiB));
  EXPECT_THROW(pool.declare_use(b.get(), block + 256), std::invalid_argument);
  pool.deallocate(a.get(), block, 4_KiB);
  EXPECT_THROW(pool.declare_use(b.get(), block), std::invalid_argument);
  EXPECT_NO_THROW(pool.declare_use(b.get(), nullptr));
}

TEST_F(DeclaredUse, ACapturingStreamsLaterWorkCountsForEveryKindOfMemory) {
  void* block = pool.allocate(a.get(), 8_MiB);
  vramkit::growable_buffer<char> growable(2_MiB, a.get(), pool);
  vramkit::pinned_buffer<char> pinned(4_KiB);
  const char* host = pinned.data();
  vramkit_test::begin_capture(b.get());
  pool.declare_use(b.get(), block);
  growable.declare_use(b.get());
  pinned.declare_use(b.get());
  ASSERT_TRUE(vramkit_test::end_capture(b.get()));

  sim::read(b.get(), block, 8_MiB);
  sim::read(b.get(), growable.data(), 2_MiB);
  pool.deallocate(a.get(), block, 8_MiB);
  pinned = {};
  sim::finish(a.get());
  EXPECT_NE(use_once(a.get(), 8_MiB), block);
  EXPECT_NE(vramkit::pinned_buffer<char>(4_KiB).data(), host);
  growable = {};
  EXPECT_EQ(vramkit::trim_pinned_memory(), 8_KiB);
}

TEST_F(DeclaredUse, AForkedStreamCountsOnlyForABlockThatOutlivesItsCapture) {
  vramkit_test::begin_capture(a.get());
  share_once(b.get(), 8_MiB);
  void* survivor = pool.allocate(a.get(), 32_MiB);
  pool.declare_use(b.get(), survivor);
  vramkit_test::order_streams(b.get(), a.get());
  ASSERT_TRUE(vramkit_test::end_capture(a.get()));
  sim::read(b.get(), survivor, 32_MiB);
  pool.deallocate(a.get(), survivor, 32_MiB);
  sim::finish(a.get());
  EXPECT_EQ(pool.trim(), 8_MiB);
  sim::finish(b.get());
  EXPECT_EQ(pool.trim(), 32_MiB);
  EXPECT_EQ(sim::blocking_calls(), 0U);
}

TEST_F(DeclaredUse, GraphsThatAreGoneDoNotPileUpOnALiveBlock) {
  const vramkit::device_buffer<char> x(4_KiB, a.get(), pool);
  const auto capture = [&] {
    vramkit_test::begin_capture(b.get());
    x.declare_use(b.get());
    const auto hold = vramkit::detail::graph_lifetime::of_capture(b.get());
    EXPECT_TRUE(vramkit_test::end_capture(b.get()));
    return std::weak_ptr{hold};
  };
  capture();
  const auto second = capture();
  capture();
  EXPECT_TRUE(second.expired());
}

TEST_F(DeclaredUse, ForAPinnedBufferStreamZeroIsTheCurrentDevices) {
  vramkit::pinned_buffer<char> pinned(4_KiB);
  pinned.declare_use(CU_STREAM_LEGACY);
  vramkit_test::use_device(1);
  pinned.declare_use(CU_STREAM_LEGACY);
  const sim::gate held{CU_STREAM_LEGACY};
  vramkit_test::use_device(0);
  pinned = {};
  sim::finish_all();
  EXPECT_EQ(vramkit::trim_pinned_memory(), 0U);
  held.open();
  sim::finish_all();
  EXPECT_EQ(vramkit::trim_pinned_memory(), 4_KiB);
}

TEST_F(DeclaredUse, AStagingLoopThatRunsAheadWaitsForCopiesButNotForDeclaredStreams) {
  const sim::gate held{b.get()};
  vramkit::pinned_buffer<char>(8_MiB).declare_use(b.get());
  vramkit::device_buffer<char> target(1, a.get(), pool);
  for (int i = 0; i < 20; ++i) {
    const vramkit::pinned_buffer<char> staging(8_MiB);
    vramkit::copy_async(staging.slice(0, 1), target);
  }
  EXPECT_EQ(sim::live().pinned_bytes, 8_MiB + 64_MiB);
  EXPECT_EQ(sim::calls("cuEventSynchronize"), 12U);
}

TEST_F(DeclaredUse, AnotherDevicesStreamMayBeDeclaredButNotBound) {
  vramkit_test::use_device(1);
  const auto foreign = make_plain_stream();
  vramkit_test::use_device(0);
  vramkit::growable_buffer<char> growable(0, a.get(), pool);
  const auto mirrored = vramkit::mirrored_buffer<char>::filled(4, 1, a.get(), pool);
  EXPECT_THROW(vramkit::growable_buffer<char>(1, foreign.get(), pool), std::invalid_argument);
  EXPECT_THROW(growable.set_stream(foreign.get()), std::invalid_argument);
  EXPECT_THROW((void)mirrored.read_on_device(foreign.get()), std::invalid_argument);
  EXPECT_NO_THROW(growable.declare_use(foreign.get()));
  EXPECT_NO_THROW(mirrored.declare_use(foreign.get()));
}

}  // namespace
