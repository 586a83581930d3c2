#pragma once

#include "replay/replayer.hpp"
#include "trace/trace.hpp"

#include <vramkit/types/pool_stats.hpp>

#include <iosfwd>
#include <optional>
#include <string>

namespace vramkit_tools {

struct replay_summary {
  std::string path;
  bool simulated = false;
  trace log;
  vramkit::pool_stats stats;
  std::optional<replay_failure> failure;
};

void print_text(std::ostream& out, const replay_summary& summary);
void print_json(std::ostream& out, const replay_summary& summary);

}  // namespace vramkit_tools
