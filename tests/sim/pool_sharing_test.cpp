// Giving memory back, and saying who has it.

#include <support/pool_inspector.hpp>
#include <vramkit/vramkit.hpp>
#include <vramkit_sim/sim.hpp>

#include <gmock/gmock.h>
#include <unistd.h>

#include <chrono>
#include <cstdlib>
#include <fstream>
#include <random>
#include <string>
#include <thread>
#include <vector>

namespace {

using namespace std::chrono_literals;
using namespace vramkit::literals;
using testing::AllOf;
using testing::ElementsAre;
using testing::FieldsAre;
using testing::HasSubstr;
using testing::MatchesRegex;
using testing::ThrowsMessage;
using buffer = vramkit::device_buffer<char>;
namespace sim = vramkit_sim;

struct PoolSharing : testing::Test {
  [[nodiscard]] vramkit::pool make_pool() const { return vramkit::pool::create(options); }

  void use_once(const vramkit::pool& pool, std::size_t bytes) const {
    buffer used(bytes, stream, pool);
    sim::write(stream, used.data(), bytes);
  }

  static bool comes_to_hold(const vramkit::pool& pool, std::size_t bytes) {
    for (int i = 0; i < 2000 && pool.stats().held_bytes != bytes; ++i) {
      std::this_thread::sleep_for(5ms);
    }
    return pool.stats().held_bytes == bytes;
  }

  vramkit::stream stream;
  vramkit::pool_options options;
};

TEST_F(PoolSharing, IdlePagesGoBackWithNoFurtherCallAndNoWaitDownToTheKeptSize) {
  options.idle_time = 20ms;
  options.kept_bytes = 16_MiB;
  const auto pool = make_pool();
  const buffer live(4_KiB, stream, pool);
  const sim::gate held{stream};
  use_once(pool, 256_MiB);
  std::this_thread::sleep_for(100ms);
  EXPECT_GE(pool.stats().held_bytes, 256_MiB) << "its work is not done";
  held.open();
  EXPECT_TRUE(comes_to_hold(pool, 16_MiB));
  EXPECT_EQ(sim::blocking_calls(), 0U);
}

TEST_F(PoolSharing, OnlyWhatWentUnneededForAWholeIdleTimeGoesBack) {
  const auto pool = make_pool();
  auto& core = vramkit_test::pool_inspector::core(pool);
  use_once(pool, 512_MiB);
  for (std::size_t tick = 0; tick < vramkit::detail::arena::ticks_per_idle_time; ++tick) {
    core.tick_idle_time();
    EXPECT_EQ(pool.stats().held_bytes, 512_MiB);
    use_once(pool, 64_MiB);
  }
  core.tick_idle_time();
  EXPECT_LE(pool.stats().held_bytes, 96_MiB);
  const auto created = sim::calls("cuMemCreate");
  for (int tick = 0; tick < 20; ++tick) {
    use_once(pool, 64_MiB);
    core.tick_idle_time();
  }
  EXPECT_EQ(sim::calls("cuMemCreate"), created);
}

TEST_F(PoolSharing, AnIdleTimeThatCannotWorkIsRefused) {
  options.idle_time = -1s;
  EXPECT_THROW(static_cast<void>(make_pool()), std::invalid_argument);
  options.idle_time = 1s;
  options.backend = vramkit::pool_backend::segments;
  EXPECT_THAT([&] { return make_pool(); },
              ThrowsMessage<std::invalid_argument>(HasSubstr("needs virtual memory")));
}

TEST_F(PoolSharing, TheCallbackCanSpillAndRetryOrGiveUp) {
  std::vector<buffer> cache;
  int calls = 0;
  options.limit = 64_MiB;
  options.on_out_of_memory = [&](const vramkit::memory_shortage& shortage) {
    ++calls;
    EXPECT_EQ(shortage.in_use_bytes, cache.size() * 16_MiB);
    if (cache.empty()) {
      return false;
    }
    EXPECT_THROW(buffer(1_GiB, stream, cache.back().pool()), vramkit::out_of_memory);
    cache.pop_back();
    return true;
  };
  const auto pool = make_pool();
  for (int i = 0; i < 4; ++i) {
    cache.emplace_back(16_MiB, stream, pool);
  }
  use_once(pool, 32_MiB);
  EXPECT_EQ(calls, 2);
  EXPECT_THROW(use_once(pool, 66_MiB), vramkit::out_of_memory);
  EXPECT_EQ(calls, 5);
}

TEST_F(PoolSharing, AvailableBytesCanBeHadAndLittleMore) {
  sim::set_progress(sim::progress::manual);
  const auto sibling = make_pool();
  options.limit = 1_GiB;
  const auto pool = make_pool();
  const vramkit::stream other;
  std::mt19937_64 random{3};
  std::vector<buffer> live(16);
  for (int round = 0; round < 60; ++round) {
    if (round == 30) {  // from here on the card is the bound, and the sibling has some of it
      sim::set_neighbour(9, sim::free_bytes() - 200_MiB);
      pool.synchronize_and_trim();
    }
    live[random() % live.size()] =
        buffer(1 + (random() % (round % 2 == 0 ? 40_MiB : 1_MiB)), other, pool);
    use_once(sibling, 100_MiB);
    const std::size_t available = pool.available_bytes();
    ASSERT_THROW(use_once(pool, available + 4_MiB), vramkit::out_of_memory) << round;
    ASSERT_NO_THROW(use_once(pool, available)) << round;
  }
}

TEST_F(PoolSharing, AFullLimitsIdlePagesAreAvailableToASiblingAndItsTagsAreNamed) {
  vramkit::set_process_limit(2_GiB);
  const auto cache = make_pool();
  const auto work = make_pool();
  const std::size_t all = cache.available_bytes();
  {
    const vramkit::scoped_tag tag{"weights\n"};
    const buffer weights(all, stream, cache);
    EXPECT_THAT([&] { use_once(work, 8_MiB); },
                ThrowsMessage<vramkit::out_of_memory>(
                    AllOf(HasSubstr("The process holds 2032.0 MiB"), HasSubstr("\"weights \""))));
  }
  EXPECT_EQ(work.available_bytes(), all);
  use_once(work, all);
}

TEST_F(PoolSharing, IdlePagesMakeUpForWhatAMeasuredLibraryTakes) {
  vramkit::set_process_limit(2_GiB);
  const auto pool = make_pool();
  use_once(pool, 1_GiB);
  vramkit::measure("library", [] { sim::change_process_bytes(1_GiB); });
  EXPECT_LE(sim::process_bytes(), 2_GiB);
}

TEST(PoolSettings, TheLimitCoversTheRowEvenIfNvmlFailedAtFirst) {
  vramkit::set_process_limit(2_GiB);
  sim::fail_nvml_call("nvmlDeviceGetComputeRunningProcesses_v3", 1, 999, sim::forever);
  const auto pool = vramkit::pool::create();
  sim::clear_failures();
  sim::change_process_bytes(1_GiB);
  EXPECT_THROW(buffer(1_GiB, nullptr, pool), vramkit::out_of_memory);
}

TEST_F(PoolSharing, TagsNestStayWithTheirThreadAndShowInListsAndErrors) {
  options.limit = 64_MiB;
  options.name = "model";
  const auto pool = make_pool();
  sim::set_neighbour(4242, 3_GiB);
  const vramkit::scoped_tag outer{"weights"};
  const buffer weights(8_MiB, stream, pool);
  buffer plain;
  {
    const vramkit::scoped_tag inner{"scratch"};
    use_once(pool, 16_MiB);
    std::thread{[&] { plain = buffer(100, stream, pool); }}.join();
  }
  buffer more(1_MiB, stream, pool);
  EXPECT_THAT(pool.tags(),
              ElementsAre(FieldsAre("weights", 9_MiB, 9_MiB), FieldsAre("scratch", 0U, 16_MiB)));
  std::thread{[&] { more = {}; }}.join();
  EXPECT_THAT(pool.live_blocks(),
              testing::UnorderedElementsAre(FieldsAre(weights.data(), 8_MiB, "weights"),
                                            FieldsAre(plain.data(), 100U, "")));
  EXPECT_THAT([&] { use_once(pool, 60_MiB); },
              ThrowsMessage<vramkit::out_of_memory>(
                  AllOf(HasSubstr("pool \"model\""), HasSubstr("tags: \"weights\" 8.0 MiB."),
                        HasSubstr("card: pid 4242 3072.0 MiB."))));
}

TEST_F(PoolSharing, TheLogHasARowForEachCallAndKeepsTagsAsText) {
  options.log_path = testing::TempDir() + "log.{pid}.{device}.csv";
  options.limit = 8_MiB;
  const auto pool = make_pool();
  pool.deallocate(CU_STREAM_LEGACY, pool.allocate(CU_STREAM_LEGACY, 100), 100);
  const vramkit::scoped_tag tag{"=SUM(1,\"2\")\r\nx"};
  use_once(make_pool(), 1_MiB);
  EXPECT_THROW(use_once(pool, 1_GiB), vramkit::out_of_memory);

  const std::string path = testing::TempDir() + "log." + std::to_string(getpid()) + ".0.csv";
  std::ifstream file{path};
  std::vector<std::string> rows;
  for (std::string row; std::getline(file, row);) {
    rows.push_back(row);
  }
  unlink(path.c_str());
  const auto row = [](const std::string& rest) {
    return MatchesRegex("[0-9]+,[0-9]{2}:[0-9]{2}:[0-9]{2}\\.[0-9]{6}," + rest);
  };
  const std::string tagged = R"(,0x[0-9a-f]+,"'=SUM\(1,""2""\)  x",)";
  EXPECT_THAT(rows,
              ElementsAre("Thread,Time,Action,Pointer,Size,Stream,Tag,Capture",
                          row("allocate,0x[0-9a-f]+,100,0x0,,"), row("free,0x[0-9a-f]+,100,0x0,,"),
                          row("allocate,0x[0-9a-f]+,1048576" + tagged),
                          row("free,0x[0-9a-f]+,1048576" + tagged),
                          row("allocate failure,\\(nil\\),1073741824" + tagged)));

  options.log_path = "/no/such/folder/log.csv";
  EXPECT_THAT([&] { return make_pool(); },
              ThrowsMessage<std::invalid_argument>(HasSubstr("/no/such/folder/log.csv")));
}

TEST(PoolSettings, TheEnvironmentSetsTheIdleTimeAndTheLog) {
  const std::string path = testing::TempDir() + "env." + std::to_string(getpid()) + ".csv";
  setenv("VRAMKIT_IDLE_TIME", "20ms", 1);  // NOLINT(concurrency-mt-unsafe)
  setenv("VRAMKIT_LOG", path.c_str(), 1);  // NOLINT(concurrency-mt-unsafe)
  EXPECT_EQ(buffer(8_MiB, nullptr).size(), 8_MiB);
  EXPECT_TRUE(PoolSharing::comes_to_hold(vramkit::default_pool(), 0));
  EXPECT_EQ(unlink(path.c_str()), 0);
}

}  // namespace
