#include "scratch_folder.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/wait.h>
#include <nlohmann/json.hpp>

#include <cstdlib>
#include <filesystem>
#include <string>

namespace {

using testing::AllOf;
using testing::HasSubstr;

constexpr std::size_t mib = std::size_t{1} << 20U;

struct outcome {
  int status;
  std::string out;
  std::string err;

  [[nodiscard]] nlohmann::json json() const { return nlohmann::json::parse(out); }
};

class Replay : public testing::Test {
 protected:
  outcome run(const std::string& command) {
    const std::string out = folder.path("out");
    const std::string err = folder.path("err");
    // NOLINTNEXTLINE(concurrency-mt-unsafe,bugprone-command-processor): runs it as a user would
    const int status = std::system((command + " >'" + out + "' 2>'" + err + "'").c_str());
    return {WEXITSTATUS(status), vramkit_test::read_file(out), vramkit_test::read_file(err)};
  }

  outcome replay(const std::string& rows, const std::string& options,
                 const std::string& program = VRAMKIT_REPLAY) {
    const std::string path =
        folder.write("log.csv", "Thread,Time,Action,Pointer,Size,Stream\n" + rows);
    return run("'" + program + "' '" + path + "' " + options);
  }

  vramkit_test::scratch_folder folder;
  const std::string two_blocks_of_64_mib =
      "1,t,allocate,0xa,67108864,0\n1,t,allocate,0xb,67108864,0x2\n1,t,free,0xa,67108864,0x2\n";
};

TEST_F(Replay, ReportsThePeaksAsJson) {
  const outcome result = replay(two_blocks_of_64_mib, "--simulate --json");
  ASSERT_EQ(result.status, 0) << result.err;
  const auto json = result.json();
  EXPECT_EQ(json["format_version"], 1);
  EXPECT_EQ(json["allocations"], 2);
  EXPECT_EQ(json["streams"], 2);
  EXPECT_EQ(json["peak_requested_bytes"], 128 * mib);
  EXPECT_GE(json["peak_held_bytes"], 128 * mib);
  EXPECT_LT(json["peak_held_bytes"], 256 * mib);
  EXPECT_TRUE(json["out_of_memory"].is_null());
}

TEST_F(Replay, PrintsNotesBesideTheFigures) {
  const outcome result = replay("1,t,free,0xc,8,0\n" + two_blocks_of_64_mib, "--simulate");
  EXPECT_EQ(result.status, 0) << result.err;
  EXPECT_THAT(result.out, AllOf(HasSubstr("simulated"), HasSubstr("Peak requested  128.0 MiB"),
                                HasSubstr("mid-run")));
}

TEST_F(Replay, NamesTheLineThatRunsOutOfMemory) {
  const outcome result = replay(two_blocks_of_64_mib, "--simulate --json --limit '100 mib'");
  EXPECT_EQ(result.status, 1);
  EXPECT_THAT(result.err, HasSubstr("line 3: "));
  EXPECT_EQ(result.json()["out_of_memory"]["line"], 3);
  EXPECT_EQ(result.json()["limit_bytes"], 100 * mib);
}

TEST_F(Replay, SaysWhichCardAShareIsOf) {
  const outcome result = replay(two_blocks_of_64_mib, "--simulate --limit 25%");
  EXPECT_EQ(result.status, 0) << result.err;
  EXPECT_THAT(result.out, AllOf(HasSubstr("20480.0 MiB"), HasSubstr("has 81920.0 MiB")));
}

TEST_F(Replay, SimulatesACardAsLargeAsTheTraceNeeds) {
  const outcome result = replay("1,t,allocate,0xa,549755813888,0\n", "--simulate --json");
  ASSERT_EQ(result.status, 0) << result.err;
  EXPECT_GE(result.json()["peak_held_bytes"], 549755813888);
}

TEST_F(Replay, RefusesBadInputWithItsOwnStatus) {
  const auto expect_refusal = [](const outcome& result, const char* cause) {
    EXPECT_EQ(result.status, 2) << cause;
    EXPECT_THAT(result.err, HasSubstr(cause));
    EXPECT_EQ(result.out, "");
  };
  expect_refusal(replay("1,t,allocate,0xa,many,0\n", "--simulate"), "log.csv: line 2: Size");
  expect_refusal(replay("", "--simulate --limit lots"), "--limit is \"lots\"");
  expect_refusal(replay("", "--simulate --limit ''"), "--limit");
  expect_refusal(replay("", "--simulat"), "--simulat");
}

TEST_F(Replay, SuggestsTheSimulationWhenThereIsNoGpu) {
  const std::string path = folder.write("log.csv", "Action,Pointer,Size\nallocate,a,8\n");
  const outcome result = run("CUDA_VISIBLE_DEVICES= '" VRAMKIT_REPLAY "' '" + path + "'");
  EXPECT_EQ(result.status, 2);
  EXPECT_THAT(result.err, HasSubstr("--simulate"));
}

#if VRAMKIT_HAS_INSTALL_RULES
TEST_F(Replay, SimulatesFromAnInstallThatWasMoved) {
  const outcome install =
      run(VRAMKIT_INSTALL_COMMAND " --component replay --prefix '" + folder.path("first") + "'");
  ASSERT_EQ(install.status, 0) << install.err;
  std::filesystem::rename(folder.path("first"), folder.path("moved"));
  const outcome result =
      replay(two_blocks_of_64_mib, "--simulate", folder.path("moved/bin/vramkit-replay"));
  EXPECT_EQ(result.status, 0) << result.err;
}
#endif

}  // namespace
