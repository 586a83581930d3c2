#pragma once

#include "harness/suite.hpp"
#include "workloads/churn.hpp"
#include "workloads/overlap.hpp"
#include "workloads/pairs.hpp"
#include "workloads/traces.hpp"

#include <string>

namespace vramkit_bench {

/// Every workload, compiled for one allocator so that nothing stands between the loop and its
/// calls.
///
/// An `Allocator` starts empty, has `allocate(stream, bytes)` and `deallocate(stream, p, bytes)`,
/// and returns all its memory when destroyed. One that keeps no cache is so slow that it gets one
/// round and a tenth of the budget.
template <class Allocator>
void add_common_cases(suite& all, const std::string& name, bool caches = true) {
  const auto add = [&](const char* row, const std::string& workload, bool repeats, auto measure) {
    all.cases.push_back({row, workload, name, repeats && caches, [=](case_run run) {
                           run.budget_scale *= caches ? 1 : 0.1;
                           return measure(run);
                         }});
  };
  for (const auto& [trace_name, trace] : all.traces) {
    add("trace", trace_name, true,
        [log = &trace](const case_run& run) { return time_trace<Allocator>(*log, run); });
    add("footprint", trace_name, false,
        [log = &trace](const case_run& run) { return measure_footprint<Allocator>(*log, run); });
  }
  add("pair", "1_thread", true,
      [](const case_run& /*run*/) { return time_pairs<Allocator>(shared_streams(1)); });
  add("pair", "8_threads", true, [](const case_run& /*run*/) {
    return time_pairs<Allocator>(shared_streams(contending_threads));
  });
  add("churn", "100000_live", true,
      [](const case_run& run) { return churn<Allocator>{}.measure(run); });
  add("overlap", "4_streams", true,
      [](const case_run& /*run*/) { return measure_overlap<Allocator>(); });
}

/// The workloads whose sizes never repeat, for the allocators that can give memory another shape.
template <class Allocator>
void add_shape_cases(suite& all, const std::string& name) {
  for (const auto& [shape_name, trace] : all.shapes) {
    all.cases.push_back({"shape", shape_name, name, true, [log = &trace](const case_run& run) {
                           return time_first_pass<Allocator>(*log, run, [] { return 0; });
                         }});
    all.cases.push_back(
        {"shape_footprint", shape_name, name, false, [log = &trace](const case_run& run) {
           return measure_footprint<Allocator>(*log, run, 1);
         }});
  }
}

}  // namespace vramkit_bench
