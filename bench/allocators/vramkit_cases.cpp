#ifdef VRAMKIT_COMPILED
#error "These cases measure the header-only library"
#endif

#include "allocators/vramkit_allocator.hpp"
#include "workloads/common_cases.hpp"
#include "workloads/declared.hpp"

#include <vramkit/detail/ordering/domain.hpp>
#include <vramkit/detail/report/ledgers.hpp>
#include <vramkit/pool.hpp>
#include <vramkit/stream.hpp>

#include <cstddef>
#include <memory>
#include <vector>

namespace vramkit_bench {
namespace {

/// No allocator: only the driver calls that the pool's common path makes, to show their share.
class driver_calls_alone {
 public:
  void* allocate(vramkit::stream_ref stream, std::size_t /*bytes*/) {
    return streams_.identify(stream).capturing ? nullptr : this;
  }
  void deallocate(vramkit::stream_ref stream, void* /*block*/, std::size_t /*bytes*/) const {
    static_cast<void>(streams_.glance(stream));
  }

 private:
  vramkit::detail::domain_reader streams_{
      vramkit::detail::context_ref{vramkit::detail::ledger_of({}).context()}};
};

figures finish_under_limit(const vramkit_tools::trace& log, const case_run& run,
                           double limit_over_asked, int passes) {
  vramkit::pool_options options;
  options.limit =
      static_cast<std::size_t>(limit_over_asked * static_cast<double>(log.peak_requested_bytes));
  trace_player<vramkit_allocator> player{log, 2 * trace_budget_seconds * run.budget_scale};
  vramkit_allocator allocator{options};
  pass_result last = {0, 0, true};
  for (int pass = 1; pass <= passes && last.complete; ++pass) {
    last = player.pass(allocator);
  }
  return {{"stopped", last.complete ? 0 : 1},
          {"limit_over_asked", limit_over_asked},
          {"ns_per_call", last.nanoseconds / static_cast<double>(last.calls)}};
}

/// With only 1.1 times the peak free on the card.
figures time_on_a_crowded_card(const vramkit_tools::trace& log, const case_run& run) {
  return time_first_pass<vramkit_allocator>(log, run, [&] {
    std::size_t free = 0;
    std::size_t total = 0;
    void* ballast = nullptr;
    check_runtime(cudaMemGetInfo(&free, &total));
    check_runtime(cudaMalloc(&ballast, free - (log.peak_requested_bytes / 10 * 11)));
    return std::unique_ptr<void, cudaError_t (*)(void*)>{ballast, cudaFree};
  });
}

figures time_pairs_on_owned_streams(std::size_t threads) {
  return time_pairs<vramkit_allocator>(std::vector<vramkit::stream>(threads));
}

}  // namespace

void add_vramkit_cases(suite& all) {
  add_common_cases<vramkit_allocator>(all, "vramkit");
  add_shape_cases<vramkit_allocator>(all, "vramkit");
  all.cases.push_back({"pair", "1_thread", "vramkit_stream", true,
                       [](const case_run& /*run*/) { return time_pairs_on_owned_streams(1); }});
  all.cases.push_back({"pair", "8_threads", "vramkit_stream", true, [](const case_run& /*run*/) {
                         return time_pairs_on_owned_streams(contending_threads);
                       }});
  all.cases.push_back(
      {"pair", "1_thread", "vramkit_driver_calls", true,
       [](const case_run& /*run*/) { return time_pairs<driver_calls_alone>(shared_streams(1)); }});
  all.cases.push_back({"declared", "30000_pending", "vramkit", true,
                       [](const case_run& /*run*/) { return time_declared_pairs(); }});
  for (const auto& [name, trace] : all.shapes) {
    if (trace.peak_requested_bytes > std::size_t{1} << 30U) {
      all.cases.push_back(
          {"shape_limit", name, "vramkit", false,
           [log = &trace](const case_run& run) { return finish_under_limit(*log, run, 1.03, 1); }});
      all.cases.push_back(
          {"shape_crowded", name, "vramkit", true,
           [log = &trace](const case_run& run) { return time_on_a_crowded_card(*log, run); }});
    }
  }
  for (const auto& [name, trace] : all.traces) {
    all.cases.push_back({"limit", name, "vramkit", false, [log = &trace](const case_run& run) {
                           return finish_under_limit(*log, run, log->stream_count > 1 ? 1.06 : 1.02,
                                                     trace_passes);
                         }});
  }
}

}  // namespace vramkit_bench
