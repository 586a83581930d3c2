// Frees with declared uses that pile up behind busy streams.

#include <support/plain_stream.hpp>
#include <support/rounds.hpp>
#include <vramkit/vramkit.hpp>
#include <vramkit_sim/sim.hpp>

#include <gtest/gtest.h>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <future>
#include <random>
#include <thread>
#include <vector>

namespace {

using namespace vramkit::literals;
using vramkit_test::make_plain_stream;
namespace sim = vramkit_sim;

void use_on_both(const vramkit::pool& pool, vramkit::stream_ref own, vramkit::stream_ref other,
                 std::size_t bytes) {
  void* block = pool.allocate(own, bytes);
  pool.declare_use(other, block);
  pool.deallocate(own, block, bytes);
}

TEST(PendingFrees, AnAllocationAsksAboutTheOldestAloneAndOtherStreamsPassThem) {
  const auto pool = vramkit::pool::create();
  const vramkit::stream own;
  const vramkit::stream busy;
  const vramkit::stream idle;
  const sim::gate gate{busy};
  sim::write(busy, pool.allocate(busy, 256), 256);
  for (int i = 0; i < 3000; ++i) {
    const std::uint64_t before = sim::calls("cuEventQuery");
    use_on_both(pool, own, busy, 4_KiB);
    ASSERT_LE(sim::calls("cuEventQuery") - before, 8U) << i << " pending";
  }
  const std::size_t held = pool.stats().held_bytes;
  for (int i = 0; i < 3000; ++i) {
    use_on_both(pool, own, idle, 4_KiB);
  }
  EXPECT_LE(pool.stats().held_bytes, held + 2_MiB);
}

TEST(PendingFrees, APairAsksFewQuestionsHoweverManyStreamsLag) {
  sim::set_progress(sim::progress::manual);
  const auto pool = vramkit::pool::create();
  const std::vector<vramkit::stream> streams(32);
  std::mt19937 random{1};
  constexpr std::uint64_t pairs = vramkit_test::rounds(6000);
  for (std::uint64_t i = 0; i < pairs; ++i) {
    const vramkit::stream& own = streams[random() % streams.size()];
    const vramkit::stream& other = streams[random() % streams.size()];
    void* block = pool.allocate(own, 64_KiB);
    sim::write(own, block, 256);
    pool.declare_use(other, block);
    pool.deallocate(own, block, 64_KiB);
  }
  EXPECT_LE(sim::calls("cuEventQuery"), 100 * pairs);
  EXPECT_LE(pool.stats().peak_held_bytes, 256_MiB);
}

TEST(PendingFrees, AStreamThatTakesOverAHandleIsNotHeldUpByTheOldOne) {
  vramkit_test::use_device();
  const auto pool = vramkit::pool::create();
  const vramkit::stream own;
  auto first = make_plain_stream();
  CUstream handle = first.get();
  const sim::gate gate{handle};
  sim::write(handle, pool.allocate(handle, 256), 256);
  use_on_both(pool, own, handle, 8_MiB);
  first.reset();
  const auto second = make_plain_stream();
  ASSERT_EQ(second.get(), handle);
  use_on_both(pool, own, handle, 32_MiB);
  EXPECT_GE(pool.trim(), 32_MiB);
}

TEST(PendingFrees, ALateFreeDoesNotHoldUpManyFinishedOnesOnOtherPages) {
  const auto pool = vramkit::pool::create();
  const vramkit::stream own;
  const vramkit::stream other;
  void* late = pool.allocate(own, 256);
  std::vector<void*> scattered;
  std::vector<vramkit::device_buffer<char>> between;
  for (int i = 0; i < 100; ++i) {
    scattered.push_back(pool.allocate(own, 8_KiB));
    for (int j = 0; j < 256; ++j) {
      between.emplace_back(8_KiB, own, pool);
    }
  }
  between.clear();
  for (void* block : scattered) {
    pool.declare_use(other, block);
    pool.deallocate(own, block, 8_KiB);
  }
  const sim::gate gate{other};
  pool.declare_use(other, late);
  sim::write(other, late, 256);
  pool.deallocate(own, late, 256);
  pool.trim();
  EXPECT_LE(pool.stats().held_bytes, 24_MiB);
}

TEST(PendingFrees, TwoThreadsAtTheirLastTryBothGetWhatTheWaitBringsBack) {
  vramkit::pool_options options;
  options.limit = 64_MiB;
  const auto pool = vramkit::pool::create(options);
  const vramkit::stream own;
  const vramkit::stream busy;
  const sim::gate gate{busy};
  void* block = pool.allocate(own, 64_MiB);
  pool.declare_use(busy, block);
  sim::write(busy, block, 256);
  pool.deallocate(own, block, 64_MiB);
  // Neither can take the block behind a wait on the GPU.
  const auto grow = [&] {
    return vramkit::growable_buffer<char>(16_MiB, CU_STREAM_PER_THREAD, pool).size();
  };
  auto first = std::async(std::launch::async, grow);
  auto second = std::async(std::launch::async, grow);
  std::this_thread::sleep_for(std::chrono::milliseconds{100});
  gate.open();
  EXPECT_EQ(first.get() + second.get(), 32_MiB);
}

}  // namespace
