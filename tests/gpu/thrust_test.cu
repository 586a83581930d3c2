#include <vramkit/interop/thrust.hpp>
#include <vramkit/vramkit.hpp>

#include <cuda_runtime.h>
#include <gtest/gtest.h>
#include <thrust/reduce.h>
#include <thrust/scan.h>
#include <thrust/sort.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <future>
#include <random>
#include <vector>

namespace {

using namespace std::chrono_literals;
using namespace vramkit::literals;
using buffer = vramkit::device_buffer<std::uint32_t>;

constexpr std::size_t key_bytes = 8_MiB;
constexpr std::size_t key_count = key_bytes / sizeof(std::uint32_t);

std::vector<std::uint32_t> random_keys() {
  std::vector<std::uint32_t> keys(key_count);
  std::generate(keys.begin(), keys.end(), std::minstd_rand{});
  return keys;
}

/// Holds a stream up until it is opened, or for `longest` at most.
class gate {
 public:
  gate(cudaStream_t stream, std::chrono::milliseconds longest)
      : stream_{stream}, longest_{longest} {
    const auto wait = [](void* address) {
      const auto& self = *static_cast<gate*>(address);
      self.opened_.wait_for(self.longest_);
    };
    EXPECT_EQ(cudaLaunchHostFunc(stream, wait, this), cudaSuccess);
  }
  gate(const gate&) = delete;
  gate& operator=(const gate&) = delete;
  ~gate() {
    open_.set_value();
    EXPECT_EQ(cudaStreamSynchronize(stream_), cudaSuccess);
  }

 private:
  cudaStream_t stream_;
  std::chrono::milliseconds longest_;
  std::promise<void> open_;
  std::future<void> opened_ = open_.get_future();
};

class ThrustPolicy : public testing::Test {
 protected:
  // Loading a kernel or growing the pool may wait, so both happen before a gate closes.
  void warm_up_scan(buffer& values) {
    thrust::inclusive_scan(vramkit::exec_policy(stream, scratch), values.begin(), values.end(),
                           values.begin());
  }

  vramkit::stream stream;
  vramkit::pool scratch = vramkit::pool::create();
};

TEST_F(ThrustPolicy, SortTakesItsStorageFromTheGivenPoolAndReturnsIt) {
  auto expected = random_keys();
  auto keys = buffer::from_host(expected, stream);
  const auto default_peak = vramkit::default_pool().stats().peak_held_bytes;

  thrust::sort(vramkit::exec_policy(stream, scratch), keys.begin(), keys.end());

  std::sort(expected.begin(), expected.end());
  EXPECT_TRUE(keys.to_host() == expected);
  EXPECT_GE(scratch.stats().peak_held_bytes, key_bytes);
  EXPECT_EQ(scratch.stats().in_use_bytes, 0U);
  EXPECT_EQ(scratch.stats().rejected_frees, 0U);
  EXPECT_EQ(vramkit::default_pool().stats().peak_held_bytes, default_peak);
}

TEST_F(ThrustPolicy, UsesTheDefaultPoolWhenNoneIsGiven) {
  const auto ones = buffer::filled(key_count, 1, stream);
  vramkit::set_default_pool(scratch);

  EXPECT_EQ(thrust::reduce(vramkit::exec_policy_nosync(stream), ones.begin(), ones.end()),
            key_count);
  EXPECT_GT(scratch.stats().peak_held_bytes, 0U);
  EXPECT_EQ(scratch.stats().in_use_bytes, 0U);
}

TEST_F(ThrustPolicy, KeepsItsPoolAliveAndRunsOnTheDefaultStream) {
  const auto ones = buffer::filled(key_count, 1, nullptr);
  const auto policy = vramkit::exec_policy(nullptr, vramkit::pool::create());
  EXPECT_EQ(thrust::reduce(policy, ones.begin(), ones.end()), key_count);
}

TEST_F(ThrustPolicy, ThePoolsLimitReachesTheCallerAndLeavesTheData) {
  const auto original = random_keys();
  auto keys = buffer::from_host(original, stream);
  vramkit::pool_options options;
  options.limit = 2_MiB;
  const auto small = vramkit::pool::create(options);

  EXPECT_THROW(thrust::sort(vramkit::exec_policy(stream, small), keys.begin(), keys.end()),
               vramkit::out_of_memory);
  EXPECT_EQ(small.stats().in_use_bytes, 0U);
  EXPECT_TRUE(keys.to_host() == original);
}

TEST_F(ThrustPolicy, WaitsForItsStream) {
  auto values = buffer::filled(key_count, 0, stream);
  warm_up_scan(values);

  const gate closed{stream, 200ms};
  thrust::inclusive_scan(vramkit::exec_policy(stream, scratch), values.begin(), values.end(),
                         values.begin());
  EXPECT_EQ(cudaStreamQuery(stream), cudaSuccess);
}

TEST_F(ThrustPolicy, NosyncReturnsAtOnceAndRunsBehindEarlierWork) {
  auto values = buffer::filled(key_count, 0, stream);
  warm_up_scan(values);
  {
    const gate closed{stream, 5s};
    vramkit::fill_async(values, 1U);
    thrust::inclusive_scan(vramkit::exec_policy_nosync(stream, scratch), values.begin(),
                           values.end(), values.begin());
    EXPECT_EQ(cudaStreamQuery(stream), cudaErrorNotReady);
  }
  EXPECT_EQ(values.element(key_count - 1), key_count);
}

}  // namespace
