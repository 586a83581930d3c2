// The RDMA flag on a pool's pages, where it works and where the driver refuses it.

#include <support/peer_machine.hpp>
#include <vramkit/types/literals.hpp>

#include <gmock/gmock.h>

#include <cstdint>

namespace {

using namespace vramkit::literals;
using namespace vramkit_test::peer_machine;
using testing::HasSubstr;

TEST(Rdma, EveryPageHasTheFlagWhereItWorks) {
  start(sim::rdma_support::works);
  const vramkit::pool pool = make_pool();
  take(pool, 1000);
  take(pool, 100_MiB);
  EXPECT_EQ(sim::live().rdma_handles, sim::live().handles);
  EXPECT_TRUE(pool.capabilities().rdma);
  EXPECT_EQ(pool.capabilities().rdma_failure, "");
}

TEST(Rdma, ADeviceThatDoesNotAdvertiseItIsNotAsked) {
  start(sim::rdma_support::absent);
  const vramkit::pool pool = make_pool();
  const std::uint64_t created = sim::calls("cuMemCreate");
  take(pool, 100_MiB);
  EXPECT_EQ(sim::calls("cuMemCreate") - created, sim::live().handles);
  EXPECT_FALSE(pool.capabilities().rdma);
  EXPECT_EQ(pool.capabilities().rdma_failure, "");
  EXPECT_FALSE(make_pool(pool_backend::segments).capabilities().rdma);
}

void expect_retry_without_the_flag(const char* failure) {
  const vramkit::pool pool = make_pool();
  const std::size_t baseline = sim::process_bytes();
  EXPECT_TRUE(reaches(0, take(pool, 100_MiB)));
  const sim::live_counts now = sim::live();
  EXPECT_EQ(now.rdma_handles, 0U);
  EXPECT_EQ(now.mappings, now.handles);
  EXPECT_EQ(sim::process_bytes() - baseline, pool.stats().held_bytes);
  EXPECT_EQ(sim::peak_process_bytes(), sim::process_bytes());
  EXPECT_FALSE(pool.capabilities().rdma);
  EXPECT_THAT(pool.capabilities().rdma_failure, HasSubstr(failure));

  const std::uint64_t created = sim::calls("cuMemCreate");
  take(pool, 100_MiB);
  EXPECT_EQ(sim::calls("cuMemCreate") - created, sim::live().handles - now.handles);
}

TEST(Rdma, WhereSettingAccessFailsThePoolDoesWithoutAndSaysSo) {
  start(sim::rdma_support::fails_to_set_access);
  expect_retry_without_the_flag("CUDA_ERROR_UNKNOWN");
}

TEST(Rdma, WhereCreationFailsThePoolDoesWithoutAndSaysSo) {
  start(sim::rdma_support::fails_to_create);
  expect_retry_without_the_flag("CUDA_ERROR_INVALID_DEVICE");
}

TEST(Rdma, AFailureThatIsNotTheFlagsLosesNothing) {
  start(sim::rdma_support::works);
  const vramkit::pool pool = make_pool();
  pool.enable_peer_access(1);
  take(pool, 4_MiB);
  const auto before = holdings();
  for (const char* function : {"cuMemCreate", "cuMemMap", "cuMemSetAccess"}) {
    for (const CUresult result : {CUDA_ERROR_UNKNOWN, CUDA_ERROR_OUT_OF_MEMORY}) {
      sim::fail_call(function, 2, result, sim::forever);
      EXPECT_ANY_THROW(take(pool, 100_MiB)) << function;
      sim::clear_failures();
      EXPECT_EQ(holdings(), before) << function;
    }
  }
  sim::fail_call("cuMemCreate", 1, CUDA_ERROR_OUT_OF_MEMORY);  // a lack of room that passes
  const block without = take(pool, 100_MiB);
  EXPECT_TRUE(reaches(1, take(pool, 100_MiB)));
  EXPECT_FALSE(pool.capabilities().rdma);
  EXPECT_THAT(pool.capabilities().rdma_failure, HasSubstr("OUT_OF_MEMORY"));
  pool.deallocate(nullptr, without.start, without.bytes);
  pool.synchronize_and_trim();
  EXPECT_EQ(sim::live().rdma_handles, sim::live().handles);
  EXPECT_TRUE(pool.capabilities().rdma);
}

}  // namespace
