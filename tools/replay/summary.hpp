#pragma once

#include "replay/history.hpp"
#include "replay/replayer.hpp"
#include "trace/trace.hpp"

#include <vramkit/types/pool_stats.hpp>

#include <iosfwd>
#include <optional>
#include <string>
#include <vector>

namespace vramkit_tools {

struct applied_limit {
  /// The option or variable that set it.
  const char* setting;
  /// What it lets the pool hold.
  std::size_t pool_bytes;
  std::string text;
};

struct replay_summary {
  std::string path;
  bool simulated = false;
  trace log;
  vramkit::pool_stats stats;
  std::optional<std::size_t> process_limit_bytes;
  /// The part of the process's limit that the pool cannot have: mainly the CUDA context.
  std::size_t outside_pool_bytes = 0;
  std::optional<replay_failure> failure;
  /// Recorded only for a plot.
  envelope held;

  /// The one that leaves the pool least comes first.
  [[nodiscard]] std::vector<applied_limit> limits() const;
  [[nodiscard]] std::optional<applied_limit> tightest_limit() const;
};

struct tag_line {
  std::string size;
  std::string name;
};

/// The largest tags at the peak and then the rest, for display. Empty if no block had a tag.
std::vector<tag_line> tag_lines(const trace& log);

void print_text(std::ostream& out, const replay_summary& summary);
void print_json(std::ostream& out, const replay_summary& summary);
void print_svg(std::ostream& out, const replay_summary& summary);

}  // namespace vramkit_tools
