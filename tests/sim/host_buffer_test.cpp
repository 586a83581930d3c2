// The buffers that have pinned host memory: pinned_buffer and mirrored_buffer.

#include <support/buffer_checks.hpp>
#include <support/child.hpp>
#include <vramkit/vramkit.hpp>
#include <vramkit_sim/sim.hpp>

#include <gmock/gmock.h>

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <new>
#include <sstream>
#include <stdexcept>
#include <thread>
#include <vector>

namespace {

namespace sim = vramkit_sim;
using namespace vramkit::literals;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;
using vramkit::error_cause;
using vramkit_test::captured_graph;
using vramkit_test::fails_with;
using buffer = vramkit::device_buffer<int>;
using pinned = vramkit::pinned_buffer<int>;
using pinned_bytes = vramkit::pinned_buffer<char>;
using mirrored = vramkit::mirrored_buffer<int>;

// Work stays pending, and the simulation aborts the test on any access that lacks an order.
class HostBuffer : public testing::Test {
 protected:
  static void SetUpTestSuite() {
    sim::set_progress(sim::progress::manual);
    vramkit_test::use_device();
  }

  vramkit::pool pool = vramkit::pool::create();
  vramkit::stream first;
  vramkit::stream second;
  vramkit::stream third;
};

class Pinned : public HostBuffer {
 protected:
  /// Whether a new buffer gets the block that `host` had.
  [[nodiscard]] bool is_reused() const { return pinned(4).data() == address; }

  buffer x = buffer::filled(4, 0, first, pool);
  pinned host = pinned::from_host({1, 2, 3, 4});
  int* address = host.data();
};

TEST_F(Pinned, ALoopPinsOnlyInItsFirstPasses) {
  std::uint64_t calls = 0;
  for (int pass = 0; pass < 4; ++pass) {
    calls = sim::calls("cuMemHostAlloc");
    for (std::size_t size = 1; size < 48_MiB; size += size / 3 + 1) {
      ASSERT_EQ(pinned_bytes(size).size(), size);
    }
  }
  EXPECT_EQ(sim::calls("cuMemHostAlloc"), calls);
}

TEST_F(Pinned, TheCacheIsBoundedAndCanBeTrimmed) {
  for (std::size_t size = 8_MiB; size <= 48_MiB; size += 2_MiB) {
    const pinned_bytes staging(size);
    ASSERT_LE(sim::live().pinned_bytes, size * 5 / 4 + std::max(64_MiB, 2 * size));
  }
  const std::size_t held = sim::live().pinned_bytes;
  EXPECT_EQ(vramkit::trim_pinned_memory(), held - 4_KiB);
  EXPECT_EQ(sim::live().pinned_bytes, 4_KiB);
  EXPECT_THAT(host, ElementsAre(1, 2, 3, 4));
}

TEST_F(Pinned, ABlockWaitsForACopyEvenThroughAPointerOnAStreamThatIsGone) {
  auto plain = vramkit_test::make_plain_stream();
  const std::uint64_t waits = sim::blocking_calls();
  vramkit::copy_async(vramkit::host_span{address + 2, 2}, x.slice(0, 2), plain.get());
  plain.reset();
  host = {};
  EXPECT_EQ(vramkit::trim_pinned_memory(), 0U);
  EXPECT_FALSE(is_reused());
  EXPECT_EQ(sim::blocking_calls(), waits);
  EXPECT_THAT(x.to_host(), ElementsAre(3, 4, 0, 0));
  EXPECT_TRUE(is_reused());
}

TEST_F(Pinned, ABlockWaitsForEveryStreamThatCopiesIt) {
  const auto y = buffer::filled(4, 5, second, pool);
  vramkit::copy_async(y.slice(0, 1), host.slice(0, 1));
  vramkit::copy_async(host.slice(1, 1), x.slice(0, 1));
  host = {};
  first.synchronize();
  EXPECT_FALSE(is_reused());
  second.synchronize();
  EXPECT_TRUE(is_reused());
}

TEST_F(Pinned, ABlockWaitsForADeclaredStreamsLaterWork) {
  host.declare_use(first);
  vramkit::fill_async(x, 1);
  host = {};
  EXPECT_FALSE(is_reused());
  first.synchronize();
  EXPECT_TRUE(is_reused());
}

TEST_F(Pinned, ABlockWaitsForAGraphThatCopiesIt) {
  captured_graph graph{first, [&] {
                         vramkit::copy_async(host, x);
                         host = {};
                         EXPECT_FALSE(is_reused());
                       }};
  graph.launch(first);
  EXPECT_THAT(x.to_host(), ElementsAre(1, 2, 3, 4));
  EXPECT_FALSE(is_reused());
  graph.destroy();
  EXPECT_TRUE(is_reused());
}

TEST_F(Pinned, ACopyThatCannotBeMarkedIsWaitedFor) {
  const std::uint64_t waits = sim::blocking_calls();
  sim::fail_call("cuEventRecord", 1, CUDA_ERROR_UNKNOWN, sim::forever);
  vramkit::copy_async(host, x);
  EXPECT_EQ(sim::blocking_calls(), waits + 1);
  sim::clear_failures();
}

TEST_F(Pinned, IsReportedApartFromTheRow) {
  const vramkit::memory_report before = vramkit::report();
  (void)pinned_bytes(3_MiB);
  const vramkit::memory_report after = vramkit::report();
  EXPECT_EQ(after.unattributed_bytes, before.unattributed_bytes);
  EXPECT_EQ(after.pinned_host.held_bytes, sim::live().pinned_bytes);
  EXPECT_THAT(to_json(after),
              HasSubstr(R"("pinned_host":{"in_use_bytes":16,"held_bytes":3149824,)"));
  std::ostringstream table;
  table << after;
  EXPECT_THAT(table.str(), HasSubstr("pinned host memory, outside the row: 16 B in use, 3.0 MiB"));
}

TEST_F(Pinned, BadSizesThrowBeforeTouchingAnything) {
  EXPECT_THROW(pinned(SIZE_MAX / 4 + 2), std::length_error);
  EXPECT_THROW(vramkit::copy(x.slice(0, 3), host), std::invalid_argument);
  EXPECT_THROW(vramkit::copy(x, host.slice(1, 4)), std::out_of_range);
  EXPECT_THAT(host, ElementsAre(1, 2, 3, 4));
}

TEST_F(Pinned, GivesUpItsCacheBeforeItFails) {
  host = {};
  sim::fail_call("cuMemHostAlloc", 1, CUDA_ERROR_OUT_OF_MEMORY);
  const pinned_bytes larger(1_MiB);
  EXPECT_EQ(sim::live().pinned_bytes, 1_MiB);
  sim::fail_call("cuMemHostAlloc", 1, CUDA_ERROR_OUT_OF_MEMORY);
  EXPECT_THAT([] { pinned_bytes{2_MiB}; }, ThrowsMessage<std::bad_alloc>(HasSubstr("cannot pin")));
}

TEST_F(Pinned, WaitsForACopyBeforeItFails) {
  vramkit::copy_async(host, x);
  host = {};
  sim::fail_call("cuMemHostAlloc", 1, CUDA_ERROR_OUT_OF_MEMORY);
  EXPECT_TRUE(is_reused());
  EXPECT_EQ(sim::calls("cuEventSynchronize"), 1U);
}

class Mirrored : public HostBuffer {
 protected:
  void read_on(vramkit::stream_ref stream) const {
    const auto in = m.read_on_device(stream);
    sim::read(stream.get(), in.data(), m.size_bytes());
  }

  void fill_on(vramkit::stream_ref stream, int value) {
    const auto out = m.write_on_device(stream);
    vramkit::fill_async(out, value);
  }

  mirrored m = mirrored::from_host({1, 2, 3, 4}, first, pool);
};

TEST_F(Mirrored, TransfersOnlyWhenTheOtherSideWasWritten) {
  EXPECT_THAT(m.to_host(), ElementsAre(1, 2, 3, 4));
  EXPECT_EQ(sim::calls("cuMemcpyAsync"), 0U);
  read_on(second);
  read_on(third);
  EXPECT_EQ(m.read_on_host()[3], 4);
  fill_on(second, 5);
  fill_on(third, 6);
  EXPECT_THAT(m.to_host(), Each(6));
  EXPECT_THAT(m.to_host(), Each(6));
  read_on(second);
  EXPECT_EQ(m.uploads(), 1U);
  EXPECT_EQ(m.downloads(), 1U);
  EXPECT_EQ(sim::calls("cuMemcpyAsync"), 2U);

  m.write_on_host()[0] = 7;
  const auto in = m.read_on_device(third);
  std::vector<int> seen(4);
  vramkit::copy(in, seen);
  EXPECT_THAT(seen, ElementsAre(7, 6, 6, 6));
  EXPECT_EQ(m.uploads(), 2U);
}

TEST_F(Mirrored, ManyThreadsOnStreamsThatEndUploadOnceAndNeverWait) {
  const std::uint64_t waits = sim::blocking_calls();
  std::vector<std::thread> readers(10);
  for (std::thread& reader : readers) {
    reader = std::thread{[&] {
      vramkit_test::use_device();
      for (int round = 0; round < 5; ++round) {
        read_on(vramkit_test::make_plain_stream().get());
        read_on(CU_STREAM_PER_THREAD);
      }
    }};
  }
  for (std::thread& reader : readers) {
    reader.join();
  }
  fill_on(second, 5);
  EXPECT_EQ(m.uploads(), 1U);
  EXPECT_EQ(sim::blocking_calls(), waits);
}

TEST_F(Mirrored, ReadersDoNotWaitForEachOther) {
  read_on(first);
  const sim::gate held{second};
  read_on(second);
  read_on(third);
  third.synchronize();
  m.write_on_host()[0] = 9;
  EXPECT_EQ(m.to_host()[0], 9);
}

TEST_F(Mirrored, AHostWriteWaitsForTheUploadAndAHostReadDoesNot) {
  read_on(second);
  const std::uint64_t waits = sim::blocking_calls();
  EXPECT_EQ(m.read_on_host()[0], 1);
  EXPECT_EQ(sim::blocking_calls(), waits);
  m.write_on_host()[0] = 9;
  EXPECT_GT(sim::blocking_calls(), waits);
}

TEST_F(Mirrored, AHostReadWaitsForItsDownload) {
  fill_on(second, 5);
  EXPECT_EQ(m.read_on_host().size_bytes(), 16U);
  EXPECT_EQ(VRAMKIT_DRIVER(cuStreamQuery)(first), CUDA_SUCCESS);
}

TEST_F(Mirrored, AGraphMayNotCopyItsHostMemory) {
  const auto source = buffer::filled(4, 7, second, pool);
  const auto out = m.write_on_host();
  vramkit_test::begin_capture(second);
  EXPECT_THAT([&] { vramkit::copy_async(source, out); }, fails_with(error_cause::capturing));
  EXPECT_TRUE(vramkit_test::end_capture(second));
}

TEST_F(Mirrored, AReadThatEndsInACaptureRulesOutOnlyWrites) {
  fill_on(third, 5);
  {
    const auto in = m.read_on_device(second);
    vramkit_test::begin_capture(second);
  }
  EXPECT_TRUE(vramkit_test::end_capture(second));
  read_on(third);
  EXPECT_THAT(m.to_host(), Each(5));
  const auto refused = ThrowsMessage<vramkit::error>(HasSubstr("no longer written"));
  EXPECT_THAT([&] { fill_on(third, 6); }, refused);
  EXPECT_THAT([&] { (void)m.write_on_host(); }, refused);
}

TEST_F(Mirrored, ConflictingViewsAreRefused) {
  const auto refused = ThrowsMessage<std::logic_error>(HasSubstr("stale"));
  {
    const auto on_host = m.read_on_host();
    const auto on_device = m.read_on_device(second);
    EXPECT_THAT([&] { (void)m.write_on_host(); }, refused);
    EXPECT_THAT([&] { (void)m.write_on_device(second); }, refused);
  }
  {
    const auto writing = m.write_on_host();
    EXPECT_THAT([&] { read_on(second); }, refused);
    EXPECT_THAT([&] { (void)m.read_on_host(); }, refused);
  }
  fill_on(second, 5);
  EXPECT_THAT(m.to_host(), Each(5));
}

TEST_F(Mirrored, ItsBlockIsReusedOnlyBehindItsViews) {
  const int* address = nullptr;
  {
    const auto in = m.read_on_device(second);
    m = {};
    address = in.data();
    sim::read(second, address, 4 * sizeof(int));
  }
  const auto successor = buffer::filled(4, 9, first, pool);
  EXPECT_EQ(successor.data(), address);
}

TEST_F(Mirrored, NoViewOpensInACaptureButItMayBeFreedInOne) {
  read_on(second);
  const captured_graph graph{first, [&] {
                               EXPECT_THAT([&] { read_on(first); },
                                           fails_with(error_cause::capturing));
                               m = {};
                             }};
  EXPECT_EQ(vramkit::report().pinned_host.in_use_bytes, 0U);
}

TEST_F(Mirrored, AViewThatEndsInACaptureEndsItsUse) {
  {
    const auto out = m.write_on_device(second);
    vramkit_test::begin_capture(second);
  }
  EXPECT_TRUE(vramkit_test::end_capture(second));
  EXPECT_THAT([&] { (void)m.to_host(); }, ThrowsMessage<vramkit::error>(HasSubstr("capturing")));
}

TEST_F(Mirrored, NeverServesStaleDataWhicheverCallFails) {
  unsigned served = 0;
  for (std::uint64_t nth = 1, injected = 1; injected != 0; ++nth) {
    SCOPED_TRACE(nth);
    m = mirrored::filled(4, 1, first, pool);
    const std::uint64_t earlier = sim::injected_failures();
    int expected = 1;
    sim::fail_any_call(nth, CUDA_ERROR_UNKNOWN);
    try {
      fill_on(second, 2);
      expected = 2;
      (void)m.read_on_host();
    } catch (const vramkit::error&) {  // NOLINT(bugprone-empty-catch): judged below
    }
    sim::clear_failures();
    injected = sim::injected_failures() - earlier;
    try {
      EXPECT_THAT(m.to_host(), Each(expected));
      ++served;
    } catch (const vramkit::error& refusal) {
      EXPECT_THAT(refusal.what(), HasSubstr("vouched"));
    }
  }
  EXPECT_GT(served, 20U);
}

TEST_F(Mirrored, AnEmptyOneMakesNoCall) {
  const std::uint64_t calls = sim::calls();
  mirrored none;
  EXPECT_TRUE(none.write_on_device(second).empty());
  EXPECT_TRUE(none.to_host().empty());
  EXPECT_TRUE(pinned(0).empty());
  EXPECT_EQ(sim::calls(), calls);
}

TEST_F(Mirrored, AResetIsRefusedClearlyAndLeavesNoPinnedBlockBehind) {
  auto host = pinned::filled(4, 1);
  host.declare_use(third);
  (void)pinned(4);
  read_on(second);
  vramkit_test::must(VRAMKIT_DRIVER(cuDevicePrimaryCtxReset_v2)(0));
  CUcontext restarted = nullptr;
  vramkit_test::must(VRAMKIT_DRIVER(cuDevicePrimaryCtxRetain)(&restarted, 0));
  EXPECT_THAT([&] { (void)m.to_host(); }, fails_with(error_cause::device_reset));
  const auto fresh = pinned::filled(4, 2);
  m = {};
  host = {};
  EXPECT_THAT(vramkit::report().pinned_host, testing::FieldsAre(16, 4_KiB, 12_KiB));
  EXPECT_EQ(vramkit::trim_pinned_memory(), 0U);
}

TEST_F(Mirrored, AForkedChildLeavesItAlone) {
  auto host = pinned::filled(4, 1);
  host.declare_use(third);
  read_on(second);
  const int status = vramkit_test::exit_status_of([&] {
    const std::uint64_t calls = sim::calls();
    m = {};
    host = {};
    return sim::calls() == calls ? 0 : 1;
  });
  EXPECT_EQ(status, 0);
}

}  // namespace
