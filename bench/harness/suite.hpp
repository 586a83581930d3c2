#pragma once

#include "trace/trace.hpp"

#include <functional>
#include <map>
#include <string>
#include <vector>

namespace vramkit_bench {

/// What a case measured. "stopped" is 1 if it ran out of time.
using figures = std::map<std::string, double>;

struct case_run {
  /// Counts from 1.
  int round = 1;
  /// Multiplies every time budget.
  double budget_scale = 1;
};

struct bench_case {
  std::string row;
  std::string workload;
  std::string allocator;
  /// False if one round is enough, or all that can be afforded.
  bool repeats = true;
  std::function<figures(const case_run&)> run;
};

struct suite {
  /// By name. Each one's events end with its closing frees, so a pass leaves nothing live.
  std::map<std::string, vramkit_tools::trace> traces;
  /// Likewise, those whose sizes never repeat.
  std::map<std::string, vramkit_tools::trace> shapes;
  std::vector<bench_case> cases;
  /// Of the libraries under test.
  std::map<std::string, std::string> versions;
};

void add_vramkit_cases(suite& all);
void add_toolkit_cases(suite& all);
void add_thrust_cases(suite& all);
void add_pytorch_cases(suite& all);
[[gnu::visibility("default")]] void add_compiled_cases(suite& all);
[[gnu::visibility("default")]] void add_rmm_cases(suite& all);

}  // namespace vramkit_bench
