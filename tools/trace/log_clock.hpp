#pragma once

#include <chrono>
#include <cstddef>
#include <optional>
#include <string>

namespace vramkit_tools {

/// Turns the times of day in a log's rows into the time since its first row.
class log_clock {
 public:
  using duration = std::chrono::microseconds;

  void advance(std::optional<duration> time_of_day, std::size_t line) {
    using namespace std::chrono_literals;
    if (!fault_.empty()) {
      return;
    }
    if (!time_of_day) {
      fault_ = "line " + std::to_string(line) + " has no time in the form HH:MM:SS.ffffff";
      return;
    }
    // Threads read the clock before they take their turn to write, also around midnight.
    constexpr duration overtaking = 1s;
    duration step = *time_of_day - latest_.value_or(*time_of_day);
    if (step < -12h) {
      step += 24h;
    } else if (step >= 24h - overtaking) {
      step -= 24h;
    }
    if (step < -overtaking) {
      fault_ = "the time goes back on line " + std::to_string(line);
    } else if (step >= 0s) {
      elapsed_ += step;
      latest_ = time_of_day;
    }
  }

  /// Never decreases.
  [[nodiscard]] duration elapsed() const { return elapsed_; }

  /// Why the times cannot be trusted. Empty if they can.
  [[nodiscard]] const std::string& fault() const { return fault_; }

 private:
  std::optional<duration> latest_;
  duration elapsed_{};
  std::string fault_;
};

}  // namespace vramkit_tools
