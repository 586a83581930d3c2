#include "replay/replayer.hpp"
#include "trace/trace.hpp"

#include "scratch_folder.hpp"

#include <vramkit/pool.hpp>
#include <vramkit/scoped_tag.hpp>
#include <vramkit_sim/sim.hpp>

#include <gtest/gtest.h>

#include <optional>
#include <string>

namespace {

/// Both figures are multiples of the trace's peak request.
struct footprint_target {
  const char* trace_name;
  double most_held;
  double workable_limit;
};

class Footprint : public testing::TestWithParam<footprint_target> {
 protected:
  /// Returns the peak rise of the process's row over the peak request.
  double replay_four_times(const vramkit::pool_options& options) {
    const auto pool = vramkit::pool::create(options);
    vramkit_tools::replayer replayer{log_, pool};
    const std::size_t before = vramkit_sim::process_bytes() - pool.stats().held_bytes;
    for (int pass = 1; pass <= 4; ++pass) {
      if (const auto failure = replayer.run_pass()) {
        ADD_FAILURE() << "pass " << pass << ", line " << failure->line << ": " << failure->message;
        break;
      }
      EXPECT_EQ(pool.stats().live_blocks, 0);
    }
    return static_cast<double>(vramkit_sim::peak_process_bytes() - before) / peak_requested();
  }

  double peak_requested() const { return static_cast<double>(log_.peak_requested_bytes); }

 private:
  vramkit_tools::trace log_ = vramkit_tools::read_trace(std::string{VRAMKIT_TRACE_DIR "/"} +
                                                        GetParam().trace_name + ".csv.gz");
};

TEST_P(Footprint, StaysCloseToWhatWasAsked) {
  const double held = replay_four_times({});
  EXPECT_LE(held, GetParam().most_held);
  EXPECT_GE(held, 1.0);
}

TEST_P(Footprint, FinishesUnderATightLimit) {
  vramkit::pool_options options;
  options.limit = static_cast<std::size_t>(GetParam().workable_limit * peak_requested());
  EXPECT_LE(replay_four_times(options), GetParam().workable_limit);
}

// No looser than the first release, which is below every peer.
INSTANTIATE_TEST_SUITE_P(Traces, Footprint,
                         testing::Values(footprint_target{"gpt2_train", 1.016, 1.02},
                                         footprint_target{"llama_generate", 1.028, 1.02},
                                         footprint_target{"resnet_train", 1.0085, 1.02},
                                         footprint_target{"gnn_train", 1.031, 1.02},
                                         footprint_target{"table_queries", 1.06, 1.06}),
                         [](const auto& test) { return std::string{test.param.trace_name}; });

TEST(RoundTrip, AProgramsLogReplaysToTheSamePeak) {
  const vramkit_test::scratch_folder folder;
  const auto program = vramkit_tools::read_trace(VRAMKIT_TRACE_DIR "/table_queries.csv.gz");
  vramkit::pool_options options;
  options.log_path = folder.path("log.csv");
  const auto logged = vramkit::pool::create(options);
  {
    const vramkit::scoped_tag tag{"=\"a\",\n'b'"};
    ASSERT_FALSE(vramkit_tools::replayer(program, logged).run_pass());
  }

  const auto log = vramkit_tools::read_trace(options.log_path);
  EXPECT_TRUE(log.notes.empty());
  EXPECT_EQ(log.stream_count, program.stream_count);
  EXPECT_EQ(log.peak_requested_bytes, program.peak_requested_bytes);
  EXPECT_EQ(log.times.size(), program.events.size()) << log.why_no_times;
  ASSERT_EQ(log.tags_at_peak.size(), 1);
  EXPECT_EQ(log.tags_at_peak[0].name, "=\"a\", 'b'");

  const auto replayed = vramkit::pool::create();
  ASSERT_FALSE(vramkit_tools::replayer(log, replayed).run_pass());
  EXPECT_EQ(replayed.stats().peak_held_bytes, logged.stats().peak_held_bytes);
}

}  // namespace
