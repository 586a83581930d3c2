// Streams without number, and an NVML that misbehaves at every turn.

#include <support/brief_streams.hpp>
#include <support/levelling.hpp>
#include <support/plain_stream.hpp>
#include <vramkit/detail/driver/nvml_processes.hpp>
#include <vramkit/devices.hpp>
#include <vramkit/pool.hpp>
#include <vramkit/process_limit.hpp>
#include <vramkit_sim/sim.hpp>

#include <gmock/gmock.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <vector>

namespace {

using namespace vramkit::literals;
namespace sim = vramkit_sim;

bool levels_off(double (*value_at)(std::size_t)) {
  vramkit_test::gauge figure{"a figure", 5000, 10, 1000};
  for (std::size_t work = 1; work <= 1000; ++work) {
    figure.read(work, 5000 + value_at(work));
  }
  return figure.levels_off();
}

TEST(Levelling, TellsALeakFromAWarmUpAndASpike) {
  EXPECT_FALSE(levels_off([](std::size_t work) { return static_cast<double>(work) / 10; }));
  EXPECT_FALSE(levels_off([](std::size_t work) { return work > 700 ? 200.0 : 100.0; }));
  EXPECT_TRUE(
      levels_off([](std::size_t work) { return std::min(static_cast<double>(work), 400.0); }));
  EXPECT_TRUE(levels_off([](std::size_t work) { return work > 950 ? 900.0 : 100.0; }));
}

TEST(Levelling, TheHeapsFigureFollowsAnAllocation) {
  const std::size_t before = vramkit_test::heap_bytes_in_use();
  const std::vector<char> block(100_KiB);
  EXPECT_GE(vramkit_test::heap_bytes_in_use(), before + block.size());
}

TEST(BriefStreams, GrowNeitherThePoolNorTheHeapNorTheEvents) {
  vramkit_test::use_device();
  sim::set_progress(sim::progress::random_lag, 1);
  const auto outcome = vramkit_test::brief_streams::run(
      {6000, 10, 1, sim::write, [] { return static_cast<double>(sim::live().events); }});
  for (const vramkit_test::gauge& each : outcome.gauges) {
    std::cout << each << '\n';
    EXPECT_TRUE(each.levels_off()) << each.name();
  }
  vramkit::pool::create().synchronize_and_trim();  // for the tails of streams that have gone
  EXPECT_EQ(sim::live().events + sim::live().streams + sim::live().handles, 0U);
}

constexpr int no_call_failed = 3;

/// NVML starts once in a process, so each try has its own.
[[noreturn]] void exceed_the_limit_and_exit(std::uint64_t failing_call, std::uint64_t times) {
  sim::set_neighbour(4'000'000, 1_GiB);
  sim::fail_any_nvml_call(failing_call, 999, times);
  const auto exceed = [] {
    vramkit::set_process_limit(1_GiB);
    for (int i = 0; i < 4; ++i) {
      static_cast<void>(vramkit::default_pool().allocate(nullptr, 256_MiB));
    }
  };
  EXPECT_THAT(exceed, testing::ThrowsMessage<vramkit::out_of_memory>(
                          testing::HasSubstr("the process's limit")));
  std::cout.flush();
  if (testing::Test::HasFailure()) {
    std::_Exit(EXIT_FAILURE);
  }
  std::_Exit(sim::injected_failures() > 0 ? EXIT_SUCCESS : no_call_failed);
}

TEST(FickleNvml, WhicheverCallFailsPassingTheLimitIsTheOrdinaryError) {
  for (const std::uint64_t times : {std::uint64_t{1}, sim::forever}) {
    std::uint64_t nth = 0;
    int status = 0;
    while (status == 0) {
      ++nth;
      std::cout.flush();
      const pid_t child = fork();
      if (child == 0) {
        exceed_the_limit_and_exit(nth, times);
      }
      ASSERT_EQ(waitpid(child, &status, 0), child);
    }
    ASSERT_TRUE(WIFEXITED(status) && WEXITSTATUS(status) == no_call_failed) << "call " << nth;
    EXPECT_GT(nth, 10U);
  }
}

TEST(FickleNvml, RecordsOfAnotherSizeGiveEveryNeighboursRowAndNoOther) {
  std::vector<testing::Matcher<vramkit::process_memory>> rows;
  for (unsigned i = 1; i <= 40; ++i) {
    sim::set_neighbour(4'000'000 + i, i * 10_MiB);
    rows.push_back(testing::FieldsAre(4'000'000 + i, i * 10_MiB));
  }
  for (const std::size_t extra_bytes : {0U, 8U, 16U, 40U}) {
    sim::nvml_config config;
    config.extra_record_bytes = extra_bytes;
    sim::configure_nvml(config);
    EXPECT_THAT(vramkit::devices().at(0).processes, testing::UnorderedElementsAreArray(rows))
        << extra_bytes << " more bytes a record";
  }
}

TEST(FickleNvml, RowsThatNoProcessCouldHaveAreRejected) {
  // Three words a record: the id, the bytes, and what MIG adds.
  const std::vector<std::uint64_t> records{7,           2_MiB, 0, 0, 4_MiB,       0,
                                           0xDEAD'BEEF, 6_MiB, 0, 8, 1ULL << 60U, 0};
  EXPECT_THAT(vramkit::detail::plausible_rows(reinterpret_cast<const char*>(records.data()), 4, 24),
              testing::ElementsAre(testing::FieldsAre(7U, 2_MiB)));
}

}  // namespace
