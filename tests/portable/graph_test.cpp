#include <support/graph.hpp>
#include <vramkit/detail/report/ledgers.hpp>
#include <vramkit/pool.hpp>
#include <vramkit/stream.hpp>

#include <gmock/gmock.h>

#include <cstdint>
#include <optional>
#include <vector>

namespace {

using namespace vramkit::literals;
using vramkit_test::begin_capture;
using vramkit_test::finish_capture;
using vramkit_test::instantiate;
using vramkit_test::launch;
using vramkit_test::must;
using vramkit_test::order_streams;
using vramkit_test::soon;

CUdeviceptr address_of(const void* block) { return reinterpret_cast<CUdeviceptr>(block); }

class Graphs : public testing::TestWithParam<vramkit::pool_backend> {
 protected:
  static vramkit::pool make_pool(vramkit::memory_limit limit = {}) {
    vramkit_test::use_device();
    vramkit::pool_options options;
    options.backend = GetParam();
    options.limit = limit;
    return vramkit::pool::create(options);
  }

  [[nodiscard]] void* filled(CUstream stream, std::size_t bytes, std::uint32_t word) const {
    void* block = pool.allocate(stream, bytes);
    must(VRAMKIT_DRIVER(cuMemsetD32Async)(address_of(block), word, bytes / 4, stream));
    return block;
  }

  static void copy(void* to, const void* from, std::size_t bytes, CUstream stream) {
    must(VRAMKIT_DRIVER(cuMemcpyAsync)(address_of(to), address_of(from), bytes, stream));
  }

  static std::uint32_t word_at(const void* block, CUstream stream) {
    std::uint32_t word = 0;
    copy(&word, block, sizeof word, stream);
    must(VRAMKIT_DRIVER(cuStreamSynchronize)(stream));
    return word;
  }

  [[nodiscard]] bool empties() const {
    return soon([this] {
      pool.synchronize_and_trim();
      return pool.stats().held_bytes == 0;
    });
  }

  vramkit::pool pool = make_pool();
  vramkit_test::plain_stream a = vramkit_test::make_plain_stream();
  vramkit_test::plain_stream b = vramkit_test::make_plain_stream();
};

TEST_P(Graphs, ReplaysOfAForkedCaptureStayRightWhileOtherAllocationsGoOn) {
  char* results = static_cast<char*>(pool.allocate(a.get(), 8));
  begin_capture(a.get());
  order_streams(a.get(), b.get());
  void* small = filled(a.get(), 4_KiB, 1);
  void* large = filled(b.get(), 8_MiB, 2);
  copy(results, small, 4, a.get());
  copy(results + 4, large, 4, b.get());
  pool.deallocate(a.get(), small, 4_KiB);
  pool.deallocate(b.get(), large, 8_MiB);
  order_streams(b.get(), a.get());
  auto replay = instantiate(finish_capture(a.get()));
  EXPECT_EQ(pool.stats().graph_bytes, 8_MiB + 4_KiB);
  EXPECT_EQ(pool.stats().in_use_bytes, 8U);

  for (std::uint32_t round = 10; round < 14; ++round) {
    pool.synchronize_and_trim();
    void* other_small = filled(a.get(), 4_KiB, round);
    void* other_large = filled(b.get(), 8_MiB, round);
    must(VRAMKIT_DRIVER(cuMemsetD32Async)(address_of(results), 0, 2, a.get()));
    launch(replay, a.get());
    EXPECT_EQ(word_at(results, a.get()), 1U);
    EXPECT_EQ(word_at(results + 4, a.get()), 2U);
    EXPECT_EQ(word_at(other_small, a.get()), round);
    EXPECT_EQ(word_at(other_large, b.get()), round);
    pool.deallocate(a.get(), other_small, 4_KiB);
    pool.deallocate(b.get(), other_large, 8_MiB);
  }
  pool.deallocate(a.get(), results, 8);
  replay.reset();
  EXPECT_TRUE(empties());
}

TEST_P(Graphs, ABlockReturnsOnlyWhenItIsFreedAndTheGraphAndEveryExecutableAreGone) {
  begin_capture(a.get());
  void* outlives_capture = filled(a.get(), 8_MiB, 1);
  void* outlives_graph = filled(a.get(), 8_MiB, 2);
  auto graph = finish_capture(a.get());
  auto first = instantiate(graph);
  auto second = instantiate(graph);
  pool.deallocate(a.get(), outlives_capture, 8_MiB);
  graph.reset();
  first.reset();
  pool.synchronize_and_trim();
  EXPECT_EQ(pool.stats().held_bytes, 16_MiB);

  launch(second, b.get());
  second.reset();
  EXPECT_EQ(word_at(outlives_graph, b.get()), 2U);
  EXPECT_TRUE(soon([this] { return pool.stats().graph_bytes == 0; }));
  pool.synchronize_and_trim();
  EXPECT_EQ(pool.stats().held_bytes, 8_MiB);
  pool.deallocate(b.get(), outlives_graph, 8_MiB);
  EXPECT_TRUE(empties());
}

TEST_P(Graphs, AnOlderBlockThatIsFreedOrDeclaredDuringCaptureKeepsItsContents) {
  void* freed_inside = filled(a.get(), 4_KiB, 1);
  void* freed_later = filled(a.get(), 4_KiB, 2);
  char* results = static_cast<char*>(pool.allocate(a.get(), 8));
  begin_capture(a.get());
  copy(results, freed_inside, 4, a.get());
  pool.deallocate(a.get(), freed_inside, 4_KiB);
  pool.deallocate(a.get(), filled(a.get(), 4_KiB, 3), 4_KiB);
  pool.declare_use(a.get(), freed_later);
  copy(results + 4, freed_later, 4, a.get());
  auto replay = instantiate(finish_capture(a.get()));
  pool.deallocate(a.get(), freed_later, 4_KiB);

  for (int round = 0; round < 2; ++round) {
    pool.synchronize_and_trim();
    pool.deallocate(a.get(), filled(a.get(), 4_KiB, 4), 4_KiB);
    launch(replay, a.get());
    EXPECT_EQ(word_at(results, a.get()), 1U);
    EXPECT_EQ(word_at(results + 4, a.get()), 2U);
  }
  pool.deallocate(a.get(), results, 8);
  replay.reset();
  EXPECT_TRUE(empties());
}

TEST_P(Graphs, CapturingAgainAndAgainNeitherGrowsThePoolNorNeedsAWait) {
  const vramkit::stream owning;
  void* previous = pool.allocate(owning, 8_MiB);
  for (std::uint32_t round = 0; round < 20; ++round) {
    begin_capture(owning);
    void* next = filled(owning, 8_MiB, round);
    pool.deallocate(owning, std::exchange(previous, next), 8_MiB);
    launch(instantiate(finish_capture(owning)), owning);
    EXPECT_EQ(word_at(next, owning), round);
    ASSERT_TRUE(soon([this] { return pool.stats().graph_bytes == 0; }));
    pool.trim();
  }
  EXPECT_LE(pool.stats().peak_held_bytes, 32_MiB);
  pool.deallocate(owning, previous, 8_MiB);
}

TEST_P(Graphs, AStreamWhoseCaptureHasFailedCannotBeDeclaredButMayFree) {
  void* block = filled(b.get(), 4_MiB, 1);
  begin_capture(b.get());
  ASSERT_NE(VRAMKIT_DRIVER(cuStreamSynchronize)(b.get()), CUDA_SUCCESS);
  EXPECT_THAT([&] { pool.declare_use(b.get(), block); },
              testing::ThrowsMessage<vramkit::error>(testing::HasSubstr("graph capture")));
  pool.deallocate(b.get(), block, 4_MiB);
  EXPECT_FALSE(vramkit_test::end_capture(b.get()));
  EXPECT_TRUE(empties());
}

TEST_P(Graphs, RunningOutDuringCaptureNamesTheGraphsAndSparesTheCapture) {
  pool = make_pool(16_MiB);
  begin_capture(a.get());
  pool.deallocate(a.get(), filled(a.get(), 12_MiB, 1), 12_MiB);
  EXPECT_THROW(static_cast<void>(pool.allocate(a.get(), 18_MiB)), vramkit::out_of_memory);
  EXPECT_THAT([&] { return pool.allocate(b.get(), 12_MiB); },
              testing::ThrowsMessage<vramkit::out_of_memory>(testing::HasSubstr("Graphs that")));
  pool.deallocate(b.get(), pool.allocate(b.get(), 2_MiB), 2_MiB);
  pool.trim();
  EXPECT_TRUE(vramkit_test::end_capture(a.get()));
  EXPECT_TRUE(empties());
}

TEST_P(Graphs, AGraphMayOutliveItsPoolWhosePagesThenFollowIt) {
  const vramkit::detail::device_ledger& ledger = vramkit::detail::ledger_of(0);
  void* older = filled(a.get(), 4_MiB, 2);
  begin_capture(a.get());
  void* block = filled(a.get(), 4_MiB, 1);
  pool.deallocate(a.get(), block, 4_MiB);
  pool.deallocate(a.get(), older, 4_MiB);
  auto replay = instantiate(finish_capture(a.get()));
  pool = make_pool();
  pool.deallocate(a.get(), pool.allocate(a.get(), 1), 1);  // which marks the work from before
  pool.synchronize_and_trim();
  launch(replay, a.get());
  EXPECT_EQ(word_at(block, a.get()), 1U);
  EXPECT_EQ(ledger.page_bytes(), 8_MiB);
  replay.reset();
  EXPECT_TRUE(soon([&] { return ledger.page_bytes() == 0; }));
}

INSTANTIATE_TEST_SUITE_P(Backends, Graphs,
                         testing::Values(vramkit::pool_backend::virtual_memory,
                                         vramkit::pool_backend::segments));

}  // namespace
