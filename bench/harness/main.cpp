#include "harness/rig.hpp"
#include "harness/suite.hpp"
#include "workloads/shapes.hpp"

#include <benchmark/benchmark.h>
#include <unistd.h>
#include <CLI/CLI.hpp>

#include <algorithm>
#include <cstdlib>
#include <exception>
#include <filesystem>
#include <iostream>
#include <string>
#include <vector>

namespace {

using namespace vramkit_bench;

struct arguments {
  std::string trace_folder = VRAMKIT_TRACE_DIR;
  int rounds = 3;
  double budget_scale = 1;
  std::uint64_t seed = 77;
  bool list = false;
  std::vector<std::string> names;
};

void load_traces(suite& all, const std::string& folder) {
  for (const auto& file : std::filesystem::directory_iterator{folder}) {
    const std::string name = file.path().filename();
    const std::size_t suffix = name.rfind(".csv");
    if (suffix == std::string::npos) {
      continue;
    }
    try {
      auto& log = all.traces[name.substr(0, suffix)] = vramkit_tools::read_trace(file.path());
      if (log.events.empty()) {
        throw vramkit_tools::trace_error{"the log allocates nothing"};
      }
      log.events.insert(log.events.end(), log.closing_frees.begin(), log.closing_frees.end());
    } catch (const vramkit_tools::trace_error& error) {
      throw std::runtime_error{file.path().string() + ": " + error.what()};
    }
  }
}

void add_cases(suite& all) {
  add_vramkit_cases(all);
  add_compiled_cases(all);
  add_toolkit_cases(all);
  add_thrust_cases(all);
#ifdef VRAMKIT_BENCH_HAS_PYTORCH
  add_pytorch_cases(all);
#endif
#ifdef VRAMKIT_BENCH_HAS_RMM
  add_rmm_cases(all);
#endif
}

/// The allocators of one workload run back to back, and a different one leads in each round.
std::vector<const bench_case*> cases_of_round(const suite& all, int round) {
  std::map<std::pair<std::string, std::string>, std::vector<const bench_case*>> groups;
  for (const bench_case& each : all.cases) {
    if (round == 1 || each.repeats) {
      groups[{each.row, each.workload}].push_back(&each);
    }
  }
  std::vector<const bench_case*> order;
  for (const auto& [workload, group] : groups) {
    for (std::size_t i = 0; i < group.size(); ++i) {
      order.push_back(group[(i + static_cast<std::size_t>(round) - 1) % group.size()]);
    }
  }
  return order;
}

/// A case that throws or hangs ends the process, since it may leave memory held or the context
/// broken. run.py records the failure and goes on in a new process.
void run_case(benchmark::State& state, const bench_case& each, const case_run& run) {
  constexpr double seconds_until_hung = 15;
  alarm(static_cast<unsigned>(seconds_until_hung * std::max(run.budget_scale, 1.0)));
  while (state.KeepRunning()) {
    for (const auto& [name, value] : each.run(run)) {
      state.counters[name] = value;
    }
  }
  alarm(0);
}

// NOLINTBEGIN(clang-analyzer-cplusplus.NewDeleteLeaks): the registry owns what is registered
void run_suite(const arguments& args) {
  suite all;
  load_traces(all, args.trace_folder);
  for (const shape& next : shapes) {
    all.shapes[next.name] = next.make(args.seed);
  }
  add_cases(all);
  for (int round = 1; round <= args.rounds; ++round) {
    for (const bench_case* each : cases_of_round(all, round)) {
      const std::string name =
          each->row + "/" + each->workload + "/" + each->allocator + "/" + std::to_string(round);
      if (args.list) {
        std::cout << name << '\n';
      } else if (args.names.empty() || std::count(args.names.begin(), args.names.end(), name) > 0) {
        const case_run run{round, args.budget_scale};
        benchmark::RegisterBenchmark(name.c_str(),
                                     [=](benchmark::State& state) { run_case(state, *each, run); })
            ->Iterations(1)
            ->Unit(benchmark::kMillisecond);
      }
    }
  }
  if (args.list) {
    return;
  }
  enter_context();
  benchmark::AddCustomContext("gpu", device_name());
  for (const auto& [library, version] : all.versions) {
    benchmark::AddCustomContext("version_of_" + library, version);
  }
  benchmark::RunSpecifiedBenchmarks();
}

}  // namespace

int main(int argc, char** argv) {
  arguments args;
  CLI::App app{"Compares GPU allocators. bench/run.py drives this program."};
  app.add_option("CASE", args.names, "The cases to run, by default all");
  app.add_option("--traces", args.trace_folder)->check(CLI::ExistingDirectory);
  app.add_option("--rounds", args.rounds)->check(CLI::PositiveNumber);
  app.add_option("--budget-scale", args.budget_scale)->check(CLI::PositiveNumber);
  app.add_option("--seed", args.seed, "For the workloads whose sizes never repeat");
  app.add_flag("--list", args.list, "Print the cases in the order in which they run");
  benchmark::Initialize(&argc, argv);
  try {
    app.parse(argc, argv);
    run_suite(args);
  } catch (const CLI::ParseError& error) {
    return app.exit(error);
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return EXIT_FAILURE;
  }
}
// NOLINTEND(clang-analyzer-cplusplus.NewDeleteLeaks)
