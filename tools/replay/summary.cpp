#include "replay/summary.hpp"

#include <vramkit/detail/bytes.hpp>

#include <nlohmann/json.hpp>

#include <iomanip>
#include <ostream>

namespace vramkit_tools {
namespace {

constexpr int json_format_version = 1;

std::size_t allocation_count(const trace& log) {
  return (log.events.size() + log.closing_frees.size()) / 2;
}

}  // namespace

void print_text(std::ostream& out, const replay_summary& summary) {
  using vramkit::detail::format_bytes;
  const trace& log = summary.log;
  const std::size_t held = summary.stats.peak_held_bytes;
  out << "Replayed on     " << (summary.simulated ? "the simulated driver" : "the GPU") << '\n'
      << "Allocations     " << allocation_count(log) << '\n'
      << "Never freed     " << log.closing_frees.size() << '\n'
      << "Streams         " << log.stream_count << '\n';
  if (summary.stats.limit_bytes) {
    out << "Limit           " << format_bytes(*summary.stats.limit_bytes) << '\n';
  }
  out << "Peak requested  " << format_bytes(log.peak_requested_bytes) << '\n'
      << "Peak held       " << format_bytes(held);
  if (summary.failure) {
    out << ", before running out of memory";
  } else if (log.peak_requested_bytes != 0) {
    out << ", " << std::fixed << std::setprecision(3)
        << static_cast<double>(held) / static_cast<double>(log.peak_requested_bytes)
        << " times the request. nvidia-smi adds the CUDA context to that";
  }
  out << '\n';
  for (const std::string& note : log.notes) {
    out << "Note: " << note << '\n';
  }
}

void print_json(std::ostream& out, const replay_summary& summary) {
  using json = nlohmann::ordered_json;
  const trace& log = summary.log;
  json result{{"format_version", json_format_version},
              {"trace", summary.path},
              {"simulated", summary.simulated},
              {"allocations", allocation_count(log)},
              {"never_freed", log.closing_frees.size()},
              {"streams", log.stream_count},
              {"limit_bytes", nullptr},
              {"peak_requested_bytes", log.peak_requested_bytes},
              {"peak_requested_line", log.peak_line},
              {"peak_held_bytes", summary.stats.peak_held_bytes},
              {"out_of_memory", nullptr},
              {"notes", log.notes}};
  if (summary.stats.limit_bytes) {
    result["limit_bytes"] = *summary.stats.limit_bytes;
  }
  if (summary.failure) {
    result["out_of_memory"] = {{"line", summary.failure->line},
                               {"requested_bytes", summary.failure->requested_bytes},
                               {"message", summary.failure->message}};
  }
  // A file's name need not be UTF-8.
  out << result.dump(2, ' ', false, json::error_handler_t::replace) << '\n';
}

}  // namespace vramkit_tools
