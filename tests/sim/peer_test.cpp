// How other devices and processes reach a pool's blocks.

#include <vramkit/detail/pool/pool_core.hpp>
#include <vramkit/growable_buffer.hpp>
#include <vramkit/kernel_allocator.cuh>
#include <vramkit/pool.hpp>
#include <vramkit/stream.hpp>
#include <vramkit/types/literals.hpp>
#include <vramkit_sim/sim.hpp>

#include <support/peer_machine.hpp>
#include <vramkit/detail/report/ledgers.hpp>

#include <gmock/gmock.h>

#include <algorithm>
#include <atomic>
#include <thread>
#include <vector>

namespace {

using namespace vramkit::literals;
using namespace vramkit_test::peer_machine;
using testing::AllOf;
using testing::HasSubstr;
using testing::ThrowsMessage;

/// Frees every other one of some blocks, and asks for more than any hole that this leaves.
block take_stitched(const vramkit::pool& pool, std::size_t piece) {
  std::vector<block> pieces(8);
  std::generate(pieces.begin(), pieces.end(), [&] { return take(pool, piece); });
  for (std::size_t index = 0; index < pieces.size(); index += 2) {
    pool.deallocate(nullptr, pieces[index].start, piece);
  }
  const sim::live_counts before = sim::live();
  const block stitched = take(pool, 3 * piece);
  EXPECT_EQ(sim::live().handles, before.handles);
  EXPECT_GT(sim::live().mappings, before.mappings);
  return stitched;
}

class Peers : public testing::TestWithParam<pool_backend> {};
INSTANTIATE_TEST_SUITE_P(Backends, Peers,
                         testing::Values(pool_backend::virtual_memory, pool_backend::segments),
                         [](const auto& each) { return each.index == 0 ? "pages" : "segments"; });

TEST_P(Peers, APeerReachesOldAndNewMemoryAndNoOtherDeviceDoes) {
  start();
  const vramkit::pool pool = make_pool(GetParam());
  std::vector<block> blocks{take(pool, 1000), take(pool, 100_MiB)};
  EXPECT_FALSE(reaches(1, blocks[0]));
  EXPECT_FALSE(reaches(1, blocks[1]));
  pool.enable_peer_access(1);
  EXPECT_EQ(vramkit::detail::resolve_device({}), 0);
  blocks.push_back(take(pool, 1_GiB));
  for (int count = 0; count < 8; ++count) {
    blocks.push_back(take(pool, 900_KiB));
  }
  for (const block each : blocks) {
    EXPECT_TRUE(reaches(0, each));
    EXPECT_TRUE(reaches(1, each));
    EXPECT_FALSE(reaches(2, each));
  }
  pool.enable_peer_access(2);
  blocks.push_back(take(pool, 1_GiB));
  for (const block each : blocks) {
    EXPECT_TRUE(reaches(1, each) && reaches(2, each));
  }
}

TEST_P(Peers, NamingAPeerAgainOrThePoolsOwnDeviceIsHarmless) {
  start();
  const vramkit::pool pool = make_pool(GetParam());
  const block old = take(pool, 4_MiB);
  pool.enable_peer_access(1);
  make_pool(GetParam()).enable_peer_access(1);
  const std::uint64_t grants = sim::calls("cuMemSetAccess");
  pool.enable_peer_access(1);
  pool.enable_peer_access(0);
  EXPECT_EQ(sim::calls("cuMemSetAccess"), grants);
  EXPECT_TRUE(reaches(1, old));
}

TEST_P(Peers, ADeviceThatCannotBeAPeerIsNamedAndGetsNoContext) {
  start();
  const vramkit::pool pool = make_pool(GetParam());
  EXPECT_THAT([&] { pool.enable_peer_access(unconnected_device); },
              ThrowsMessage<vramkit::error>(
                  AllOf(HasSubstr("device 3 cannot access the memory of device 0"),
                        HasSubstr("no peer-to-peer path"))));
  for (const int absent : {-1, 4, 64}) {
    EXPECT_THAT([&] { pool.enable_peer_access(absent); },
                ThrowsMessage<vramkit::error>(HasSubstr("this process sees 4")));
  }
  EXPECT_EQ(sim::process_bytes(unconnected_device), 0U);
  EXPECT_TRUE(reaches(0, take(pool, 4_MiB)));
}

TEST_P(Peers, WhicheverCallFailsThePeerGetsAllOrNothing) {
  start();
  const vramkit::pool pool = make_pool(GetParam());
  std::vector<block> blocks{take(pool, 1000), take(pool, 100_MiB)};
  vramkit::detail::ledger_of(1).context();
  std::uint64_t nth = 2;  // the first call looks for a reset, and the pool gets over its failure
  for (;; ++nth) {
    const auto before = holdings();
    sim::fail_any_call(nth, CUDA_ERROR_UNKNOWN);
    try {
      pool.enable_peer_access(1);
      break;
    } catch (const vramkit::error& failure) {
      EXPECT_EQ(failure.driver_code(), CUDA_ERROR_UNKNOWN);
    }
    EXPECT_EQ(holdings(), before);
    EXPECT_EQ(vramkit::detail::resolve_device({}), 0);
    const block later = take(pool, 200_MiB);
    EXPECT_FALSE(reaches(1, later)) << nth;
    pool.deallocate(nullptr, later.start, later.bytes);
    pool.synchronize_and_trim();
    for (const block each : blocks) {
      EXPECT_TRUE(reaches(0, each)) << nth;
      for (std::size_t at = 0; at < each.bytes; at += 2_MiB) {
        EXPECT_FALSE(reaches(1, {static_cast<char*>(each.start) + at, 1})) << nth;
      }
    }
  }
  sim::clear_failures();
  EXPECT_GT(nth, 5U);
  EXPECT_TRUE(reaches(1, blocks[0]) && reaches(1, blocks[1]));
}

TEST_P(Peers, AKernelAllocatorAndAGrowableBufferHaveThePoolsPeersAndRdma) {
  start(sim::rdma_support::works);
  const vramkit::pool pool = make_pool(GetParam());
  vramkit::kernel_allocator allocator{pool};
  const block heap{vramkit::detail::to_pointer(
                       vramkit::detail::kernel::ref_access::view(allocator.ref(nullptr)).base),
                   64_MiB};
  vramkit::growable_buffer<char> buffer(4_MiB, vramkit::stream{}, pool);
  pool.enable_peer_access(1);
  allocator.reserve(heap.bytes);
  buffer.resize(64_MiB);
  EXPECT_TRUE(reaches(1, {buffer.data(), buffer.size()}));
  EXPECT_TRUE(reaches(1, heap));
  EXPECT_EQ(sim::live().rdma_handles, sim::live().handles);
}

TEST_P(Peers, ABlockThatAPeerDeclaredIsKeptUntilItsWorkEnds) {
  start();
  const vramkit::pool pool = make_pool(GetParam());
  pool.enable_peer_access(1);
  const block shared = take(pool, 4_MiB);
  const vramkit::stream on_peer{1};
  const sim::gate gate{on_peer};
  sim::write(on_peer, shared.start, shared.bytes);
  pool.declare_use(on_peer, shared.start);
  pool.deallocate(nullptr, shared.start, shared.bytes);
  pool.trim();
  EXPECT_TRUE(reaches(0, take(pool, 4_MiB)));
  gate.open();
  EXPECT_GE(pool.synchronize_and_trim(), shared.bytes);
  EXPECT_THAT(sim::take_objections(), testing::IsEmpty());
}

TEST_P(Peers, WhatThePoolSaysOfIpcIsWhatTheDriverDoes) {
  start();
  const vramkit::pool pool = make_pool(GetParam());
  for (const std::size_t bytes : {std::size_t{1000}, 3_MiB}) {
    CUipcMemHandle handle{};
    const auto address = reinterpret_cast<CUdeviceptr>(take(pool, bytes).start);
    EXPECT_EQ(pool.capabilities().ipc, cuIpcGetMemHandle(&handle, address) == CUDA_SUCCESS);
  }
  EXPECT_EQ(pool.capabilities().ipc, GetParam() == pool_backend::segments);
}

TEST(PeerPages, APeerReachesOldAndNewStitchedBlocks) {
  start();
  const vramkit::pool pool = make_pool();
  const block old = take_stitched(pool, 32_MiB);
  EXPECT_FALSE(reaches(1, old));
  pool.enable_peer_access(1);
  EXPECT_TRUE(reaches(1, old));
  EXPECT_TRUE(reaches(1, take_stitched(pool, 128_MiB)));
}

TEST(PeerPages, OtherPoolsStayClosedAndThePeerNeedsNoContext) {
  start();
  const vramkit::pool open = make_pool();
  const vramkit::pool closed = make_pool();
  take(open, 4_MiB);
  open.enable_peer_access(1);
  EXPECT_EQ(sim::process_bytes(1), 0U);
  EXPECT_FALSE(reaches(1, take(closed, 4_MiB)));
}

TEST(PeerPages, APageThatFailedToUnmapStillGetsThePeer) {
  start();
  const vramkit::pool pool = make_pool();
  vramkit::growable_buffer<char> grown(2_MiB, nullptr, pool);
  sim::fail_call("cuMemUnmap", 1, CUDA_ERROR_UNKNOWN, sim::forever);
  grown.resize(0);
  sim::clear_failures();
  pool.enable_peer_access(1);
  const auto created = sim::calls("cuMemCreate");
  grown.resize(2_MiB);
  ASSERT_EQ(sim::calls("cuMemCreate"), created);
  EXPECT_TRUE(reaches(1, {grown.data(), grown.size()}));
}

TEST(PeerPages, PagesThatComeAndGoDuringTheGrantAreCovered) {
  start();
  for (int round = 0; round < 20; ++round) {
    const vramkit::pool pool = make_pool();
    std::vector<block> kept;
    std::atomic<bool> begun{false};
    std::thread grower{[&] {
      for (int step = 0; step < 40; ++step) {
        kept.push_back(take(pool, 4_MiB));
        pool.deallocate(nullptr, take(pool, 8_MiB).start, 8_MiB);
        pool.synchronize_and_trim();
        begun = step >= round;
      }
    }};
    while (!begun) {
      std::this_thread::yield();
    }
    EXPECT_NO_THROW(pool.enable_peer_access(1));
    grower.join();
    for (const block each : kept) {
      EXPECT_TRUE(reaches(1, each));
      pool.deallocate(nullptr, each.start, each.bytes);
    }
  }
}

TEST(PeerPages, APeerWithNoVirtualMemoryIsSentToSegments) {
  sim::device_config old_card;
  old_card.virtual_memory = false;
  start({}, old_card);
  EXPECT_THAT([] { make_pool().enable_peer_access(1); },
              ThrowsMessage<vramkit::error>(HasSubstr("pool_backend::segments")));
  const vramkit::pool pool = make_pool(pool_backend::segments);
  pool.enable_peer_access(1);
  EXPECT_TRUE(reaches(1, take(pool, 4_MiB)));
}

TEST(Ipc, ABlockIsFoundAtItsOffsetInItsSegment) {
  start();
  const vramkit::pool pool = make_pool(pool_backend::segments);
  const block first = take(pool, 1024);
  const block second = take(pool, 1024);
  const vramkit::ipc_location found = pool.locate_for_ipc(second.start);
  EXPECT_EQ(found.segment, first.start);
  EXPECT_EQ(static_cast<char*>(found.segment) + found.offset_bytes, second.start);

  pool.deallocate(nullptr, second.start, second.bytes);
  void* const foreign = take(make_pool(pool_backend::segments), 1024).start;
  for (const void* wrong : {second.start, foreign, static_cast<void*>(nullptr)}) {
    EXPECT_THAT([&] { return pool.locate_for_ipc(wrong); },
                ThrowsMessage<std::invalid_argument>(HasSubstr("live block of this pool")));
  }
  const vramkit::pool paged = make_pool();
  EXPECT_THAT([&] { return paged.locate_for_ipc(take(paged, 1024).start); },
              ThrowsMessage<vramkit::error>(HasSubstr("pool_backend::segments")));
}

TEST(Ipc, ADeviceWithoutItIsNotPromisedIt) {
  sim::device_config card;
  card.ipc = false;
  start(card);
  const vramkit::pool pool = make_pool(pool_backend::segments);
  EXPECT_FALSE(pool.capabilities().ipc);
  EXPECT_THAT([&] { return pool.locate_for_ipc(take(pool, 1024).start); },
              ThrowsMessage<vramkit::error>(HasSubstr("device does not support")));
}

}  // namespace
