#pragma once

#include "trace/log_row.hpp"
#include "trace/trace.hpp"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <vector>

namespace vramkit_tools {

/// Gathers what a log says of graphs.
class graph_builder {
 public:
  /// Comes ahead of the row's events.
  void add_ends(const log_row& row, trace& log) {
    for (const std::uint64_t id : row.capture.ended) {
      if (const auto known = live_.extract(id)) {
        log.graph_ends.push_back({log.events.size(), known.mapped()});
      }
    }
  }

  /// For the latest event.
  void add_call(const log_row& row, trace& log) {
    const std::size_t event = log.events.size() - 1;
    const auto [entry, is_new] = live_.try_emplace(*row.capture.graph, log.graphs.size());
    if (is_new) {
      if (live_.size() > max_live_graphs) {
        throw past_limit(row.line, max_live_graphs, "graphs at once");
      }
      log.graphs.push_back(
          {groups_.try_emplace(row.capture.group, groups_.size()).first->second, event});
    }
    log.graphs[entry->second].last_event = event;
    log.captured_calls.push_back({event, entry->second, row.capture.after});
  }

  static void finish(trace& log) {
    renumber_nodes(log);
    const trace_graph* latest = nullptr;
    bool overlap = false;
    for (trace_graph& next : log.graphs) {
      if (next.group != 0 && latest != nullptr && next.first_event < latest->last_event) {
        next.group = 0;
        overlap = true;
      }
      latest = next.group != 0 ? &next : latest;
    }
    if (overlap) {
      log.notes.emplace_back(
          "captures in groups overlap, and the later ones were replayed outside their groups: the "
          "figures may be too high");
    }
  }

 private:
  /// So that a replay makes no more nodes than the log has numbers.
  static void renumber_nodes(trace& log) {
    std::vector<std::vector<std::vector<std::uint64_t>>> named(log.graphs.size());
    for (const captured_call& call : log.captured_calls) {
      auto& chains = named[call.graph];
      chains.resize(std::max(chains.size(), call.after.size()), {0});
      for (std::size_t chain = 0; chain < call.after.size(); ++chain) {
        chains[chain].push_back(call.after[chain]);
      }
    }
    for (auto& chains : named) {
      for (auto& counts : chains) {
        std::sort(counts.begin(), counts.end());
        counts.erase(std::unique(counts.begin(), counts.end()), counts.end());
      }
    }
    for (captured_call& call : log.captured_calls) {
      for (std::size_t chain = 0; chain < call.after.size(); ++chain) {
        const auto& counts = named[call.graph][chain];
        call.after[chain] = static_cast<std::uint64_t>(
            std::lower_bound(counts.begin(), counts.end(), call.after[chain]) - counts.begin());
      }
    }
  }

  std::map<std::uint64_t, std::size_t> live_;
  std::map<std::uint64_t, std::size_t> groups_{{0, 0}};
};

}  // namespace vramkit_tools
