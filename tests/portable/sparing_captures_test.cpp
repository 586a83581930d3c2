// Each test acts while another thread is capturing, in the strictest mode.

#include <support/capturing.hpp>
#include <vramkit/detail/report/ledgers.hpp>
#include <vramkit/kernel_allocator.cuh>
#include <vramkit/vramkit.hpp>

#include <gmock/gmock.h>

#include <chrono>
#include <functional>
#include <future>
#include <thread>

namespace {

using namespace vramkit::literals;
using namespace vramkit_test;

class SparingCaptures : public capturing {
 protected:
  static void beside_a_capture(const std::function<void()>& action) {
    const plain_stream stream = make_plain_stream();
    begin_capture(stream.get());
    std::async(std::launch::async, [&] {
      use_device();
      action();
    }).get();
    EXPECT_TRUE(end_capture(stream.get()));
  }

  /// Frees that no event covers, on a page of their own.
  void leave_a_tail(CUstream stream) const {
    const block first = filled(stream, 256);
    for (int i = 0; i < 100; ++i) {
      free(stream, filled(stream, 4_KiB));
    }
    pool.declare_use(b, first.data);
    free(stream, first);
  }

  static std::size_t process_pages() { return vramkit::detail::ledger_of(0).page_bytes(); }
};

TEST_F(SparingCaptures, APoolThatOneStreamHasEmptiedReturnsEverythingAsItGoes) {
  for (const std::size_t bytes : {4_KiB, 8_MiB}) {
    for (int i = 0; i < 300; ++i) {
      const block used = filled(a, bytes);
      std::this_thread::sleep_for(std::chrono::microseconds{2});
      free(a, used);
    }
  }
  own_a.reset();
  beside_a_capture([&] { pool = make_pool(); });
  EXPECT_EQ(process_pages(), 0U);
}

TEST_F(SparingCaptures, WhatNoEventCoversComesBackAtTheNextWaitOfAnyPool) {
  const block older = filled(a, 8_MiB);
  begin_capture(a);
  free(a, older);
  ASSERT_TRUE(end_capture(a));
  own_a.reset();
  ASSERT_TRUE(soon([this] { return pool.stats().graph_bytes == 0; }));
  beside_a_capture([&] { pool = make_pool(); });
  EXPECT_EQ(process_pages(), 8_MiB);
  EXPECT_EQ(pool.synchronize_and_trim(), 8_MiB);
  EXPECT_EQ(vramkit::report().pools.size(), 1U);
}

TEST_F(SparingCaptures, TheLastTryWaitsForThePoolsOwnWork) {
  pool = make_pool(16_MiB);
  leave_a_tail(a);
  const block lent = filled(b, 12_MiB);
  pool.declare_use(a, lent.data);
  free(b, lent);
  beside_a_capture([&] {
    free(a, filled(a, 16_MiB));
    EXPECT_THROW(static_cast<void>(filled(a, 17_MiB)), vramkit::out_of_memory);
    const vramkit::growable_buffer<char> all(16_MiB, CU_STREAM_PER_THREAD, pool);
  });
}

TEST_F(SparingCaptures, WhereOnlyAWaitForTheContextWouldHelpTheErrorSaysSo) {
  pool = make_pool(16_MiB);
  leave_a_tail(a);
  beside_a_capture([&] {
    EXPECT_THAT([&] { return filled(b, 16_MiB); },
                testing::ThrowsMessage<vramkit::out_of_memory>(
                    testing::HasSubstr("call synchronize_and_trim()")));
  });
  pool.synchronize_and_trim();
  free(b, filled(b, 16_MiB));
}

TEST_F(SparingCaptures, AKernelAllocatorWaitsForTheStreamsThatItCanAndHandsOnTheRest) {
  const vramkit::stream owning;
  const auto use_heap_on = [&](vramkit::stream_ref stream) {
    vramkit::kernel_allocator heap{pool};
    heap.reserve(32_MiB);
    static_cast<void>(heap.ref(stream));
  };
  beside_a_capture([&] {
    use_heap_on(owning);
    use_heap_on(CU_STREAM_PER_THREAD);
    use_heap_on(CU_STREAM_LEGACY);
    EXPECT_EQ(process_pages(), 0U);
    use_heap_on(a);
  });
  EXPECT_GE(process_pages(), 32_MiB);
  EXPECT_GE(make_pool().synchronize_and_trim(), 32_MiB);
  EXPECT_EQ(process_pages(), 0U);
}

}  // namespace
