#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace vramkit_tools {

enum class log_action : std::uint8_t { allocate, free, allocate_failure };

/// The column Capture.
struct log_capture {
  /// The graphs that have gone since the row before.
  std::vector<std::uint64_t> ended;
  std::optional<std::uint64_t> graph;
  std::uint64_t group = 0;
  std::vector<std::uint64_t> after;
};

struct log_row {
  std::size_t line = 0;
  log_action action = log_action::allocate;
  std::uint64_t pointer = 0;
  std::size_t bytes = 0;
  std::uint64_t stream = 0;
  std::string thread;
  /// Empty if the row has none that can be read. A replay does not need it.
  std::optional<std::chrono::microseconds> time_of_day;
  std::string tag;
  log_capture capture;
};

/// Where a log's header puts each column.
struct log_columns {
  std::size_t action = 0;
  std::size_t pointer = 0;
  std::size_t size = 0;
  std::optional<std::size_t> stream;
  std::optional<std::size_t> thread;
  std::optional<std::size_t> time;
  std::optional<std::size_t> tag;
  std::optional<std::size_t> capture;
  /// Fields up to the last one that has a name.
  std::size_t count = 0;
};

/// Empty if the fields are not a header.
std::optional<log_columns> parse_header(const std::vector<std::string>& fields, std::size_t line);

/// Empty for a blank row or a repeated header. Throws `trace_error` for a broken row.
std::optional<log_row> parse_row(const std::vector<std::string>& fields, const log_columns& columns,
                                 std::size_t line);

}  // namespace vramkit_tools
