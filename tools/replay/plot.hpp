#pragma once

#include "replay/history.hpp"
#include "replay/label.hpp"
#include "replay/summary.hpp"
#include "replay/svg.hpp"

#include <vramkit/detail/bytes.hpp>

#include <algorithm>
#include <array>
#include <cmath>
#include <filesystem>
#include <sstream>
#include <string>
#include <vector>

namespace vramkit_tools {

/// In-use and held memory over time, with a key below.
class plot {
 public:
  plot(std::ostream& out, const replay_summary& summary)
      : summary_{&summary},
        axis_{summary.log},
        limit_{summary.tightest_limit()},
        tags_{tag_lines(summary.log)},
        picture_{out, right + 50, key_top + row_height * (key_rows() + count(tags_.size()))} {
    const std::size_t peak = std::max(summary.log.peak_requested_bytes, peak_held());
    // A limit far above would flatten the curves.
    shows_limit_ = limit_ && limit_->pool_bytes <= 3 * peak;
    const std::size_t highest = std::max(peak, shows_limit_ ? limit_->pool_bytes : 0);
    top_bytes_ = 1.06 * static_cast<double>(std::max<std::size_t>(highest, 1));
  }

  void draw() {
    const std::string name = std::filesystem::path{summary_->path}.filename();
    picture_.text(left, 24, label(name), "font-size='15' font-weight='bold'");
    draw_size_axis();
    draw_time_axis();
    draw_curves();
    draw_marks();
    draw_key();
  }

 private:
  static constexpr long left = 80;
  static constexpr long right = left + time_axis::columns;
  static constexpr long top = 70;
  static constexpr long bottom = top + 320;
  static constexpr long key_top = bottom + 70;
  static constexpr long row_height = 20;

  static constexpr const char* held_fill = "fill='#fbdba5'";
  static constexpr const char* in_use_fill = "fill='#4a90d0'";
  static constexpr const char* steady_fill = "fill='#1c4a7c'";
  static constexpr const char* limit_stroke =
      "stroke='#222' stroke-width='1.5' stroke-dasharray='6 4'";
  static constexpr const char* failure_stroke = "stroke='#c01818' stroke-width='2'";

  static long count(std::size_t n) { return static_cast<long>(n); }
  static long x_of(std::size_t column) { return left + count(column); }

  /// 1, 2 or 5 times a power of ten, which cuts `span` into at most 8 parts.
  static double tick_step(double span) {
    const double power = std::pow(10, std::floor(std::log10(span / 8)));
    for (const double factor : {1, 2, 5}) {
      if (factor * power * 8 >= span) {
        return factor * power;
      }
    }
    return 10 * power;
  }

  static std::string number(double value) {
    std::ostringstream text;
    text.precision(10);
    text << value;
    return text.str();
  }

  [[nodiscard]] std::size_t peak_held() const { return summary_->stats.peak_held_bytes; }
  [[nodiscard]] long key_rows() const {
    return 2 + (limit_ ? 1 : 0) + (summary_->failure ? 1 : 0) + (tags_.empty() ? 0 : 1);
  }

  template <class Bytes>
  [[nodiscard]] long y_of(Bytes bytes) const {
    return bottom - std::lround(static_cast<double>(bytes) / top_bytes_ * (bottom - top));
  }

  void draw_size_axis() {
    constexpr std::array names{" B", " KiB", " MiB", " GiB", " TiB"};
    std::size_t power = 0;
    double unit = 1;
    for (; power + 1 < names.size() && top_bytes_ >= 4096 * unit; ++power) {
      unit *= 1024;
    }
    const double step = std::max(1.0, tick_step(top_bytes_ / unit));
    for (int tick = 0; tick * step * unit <= top_bytes_; ++tick) {
      const long y = y_of(tick * step * unit);
      picture_.line(left - 4, y, right, y, "stroke='#ddd'");
      picture_.text(left - 8, y + 4, number(tick * step) + names.at(power), "text-anchor='end'");
    }
  }

  void draw_time_axis() {
    std::string title = "Line of the log (" + summary_->log.why_no_times + ")";
    double unit = 1;
    double step = std::max(1.0, tick_step(axis_.end()));
    if (axis_.in_seconds()) {
      for (const auto& [seconds, name] : {std::pair{1e-6, "Microseconds"},
                                          {1e-3, "Milliseconds"},
                                          {1, "Seconds"},
                                          {60, "Minutes"},
                                          {3600, "Hours"}}) {
        if (seconds == 1e-6 || axis_.end() >= 3 * seconds) {
          unit = seconds;
          title = std::string{name} + " since the log's first row";
        }
      }
      step = tick_step(axis_.end() / unit);
    }
    for (int tick = 0; tick * step * unit <= axis_.end(); ++tick) {
      const long x = x_of(axis_.column_at(tick * step * unit));
      picture_.line(x, bottom, x, bottom + 5, "stroke='#888'");
      picture_.text(x, bottom + 20, number(tick * step), "text-anchor='middle'");
    }
    picture_.text((left + right) / 2, bottom + 42, title, "text-anchor='middle' fill='#555'");
  }

  void draw_area(const std::vector<std::size_t>& columns, const char* id, const char* fill) {
    std::vector<long> tops(columns.size());
    std::transform(columns.begin(), columns.end(), tops.begin(),
                   [&](std::size_t bytes) { return y_of(bytes); });
    picture_.area(left, bottom, tops, "id='" + std::string{id} + "' " + fill);
  }

  void draw_curves() {
    envelope held = summary_->held;
    held.extend(summary_->failure ? axis_.column_of(summary_->failure->event) + 1
                                  : time_axis::columns);
    const envelope in_use = in_use_over(summary_->log, axis_);
    draw_area(held.most(), "held", held_fill);
    draw_area(in_use.most(), "in-use", in_use_fill);
    draw_area(in_use.least(), "in-use-throughout", steady_fill);
  }

  /// Above the chart, on the side of `x` that has room. Each mark has a row of its own.
  void draw_flag(long x, long y, const std::string& words, const std::string& style) {
    const bool on_left = x > (left + right) / 2;
    picture_.text(x + (on_left ? -5 : 5), y, words, style + (on_left ? " text-anchor='end'" : ""));
  }

  void draw_marks() {
    using vramkit::detail::format_bytes;
    const trace& log = summary_->log;
    if (const auto& failure = summary_->failure) {
      const long x = x_of(axis_.column_of(failure->event));
      picture_.box(x, top, right - x, bottom - top, "fill='#fff' fill-opacity='.65'");
      picture_.line(x, top - 16, x, bottom, std::string{"id='out-of-memory' "} + failure_stroke);
      draw_flag(x, top - 22, "out of memory", "fill='#c01818'");
    }
    if (shows_limit_) {
      const long y = y_of(limit_->pool_bytes);
      picture_.line(left, y, right, y, std::string{"id='limit' "} + limit_stroke);
      picture_.text(right + 6, y + 4, "limit");
    }
    if (!log.events.empty()) {
      const long x = x_of(axis_.column_of(log.peak_event));
      const long y = y_of(log.peak_requested_bytes);
      picture_.line(x, top - 16, x, y, "stroke='#222'");
      picture_.dot(x, y, "id='peak' fill='#222' stroke='#fff'");
      draw_flag(x, top - 5, "peak " + format_bytes(log.peak_requested_bytes),
                "stroke='#fff' stroke-width='4' paint-order='stroke'");
    }
  }

  void draw_key() {
    using vramkit::detail::format_bytes;
    const trace& log = summary_->log;
    long y = key_top;
    const auto explain = [&](const std::string& words) {
      picture_.text(left + 28, y, words);
      y += row_height;
    };
    picture_.box(left, y - 11, 20, 12, held_fill);
    explain("Held by the pool: at most " + format_bytes(peak_held()) +
            (summary_->simulated ? ", on the simulated driver" : ""));
    picture_.box(left, y - 11, 20, 6, in_use_fill);
    picture_.box(left, y - 5, 20, 6, steady_fill);
    explain("In use: at most " + format_bytes(log.peak_requested_bytes) +
            ". Light is the most at each point, dark the least");
    if (limit_) {
      picture_.line(left, y - 5, left + 20, y - 5, limit_stroke);
      explain("Limit" + std::string{shows_limit_ ? ": " : ", above the chart: "} + limit_->text);
    }
    if (const auto& failure = summary_->failure) {
      picture_.line(left + 10, y - 12, left + 10, y + 2, failure_stroke);
      explain("Line " + std::to_string(failure->line) + " was refused " +
              format_bytes(failure->requested_bytes) + ". The faded part was not replayed");
    }
    if (!tags_.empty()) {
      picture_.dot(left + 10, y - 5, "fill='#222'");
      explain("In use at the peak:");
    }
    for (const tag_line& tag : tags_) {
      picture_.text(left + 130, y, tag.size, "text-anchor='end'");
      picture_.text(left + 142, y, tag.name);
      y += row_height;
    }
  }

  const replay_summary* summary_;
  time_axis axis_;
  std::optional<applied_limit> limit_;
  std::vector<tag_line> tags_;
  svg picture_;
  bool shows_limit_ = false;
  double top_bytes_ = 1;
};

}  // namespace vramkit_tools
