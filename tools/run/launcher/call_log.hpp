#pragma once

#include "plot/output_file.hpp"
#include "run/journal.hpp"

#include <vramkit/detail/log/log_file.hpp>

#include <chrono>
#include <filesystem>
#include <map>
#include <string>
#include <utility>
#include <vector>

namespace vramkit_run {

inline std::string log_path_for(const std::string& pattern, int device) {
  return vramkit::detail::replace_all(pattern, "{device}", std::to_string(device));
}

/// The blocks of all the command's processes, as one allocation log with their owners for tags.
class call_log {
 public:
  /// `{device}` in the name gives each device a file. Throws if there can be none.
  explicit call_log(std::string pattern) : pattern_{std::move(pattern)} {
    vramkit_tools::require_writable(path_for(0), "the log");
    // These lose nothing by it. The header must come before the command's output, and the wait for
    // a pipe's reader while a signal can still end the launcher.
    if (std::error_code absent; std::filesystem::is_fifo(path_for(0), absent) ||
                                vramkit_tools::is_standard_stream(path_for(0))) {
      file_for(0);
    }
  }

  /// Until then, the last run's log stays as it is.
  void begin() {
    if (path_for(0) == pattern_) {
      go_on_after([&] { file_for(0); });
    }
  }

  void add(int device, const note& next, const std::string& owner) {
    // The first holder's addresses and streams stay as they are. Others' get a mark of their own.
    const std::uint64_t mark = std::uint64_t{next.holder - 1} << 48U;
    vramkit::detail::logged_call call;
    call.thread = next.body.thread + (std::uint64_t{next.holder - 1} * 1000);
    call.time = std::chrono::system_clock::time_point{next.body.time + steady_to_wall_};
    call.action = "free";
    call.address = next.body.address ^ mark;
    call.bytes = static_cast<std::size_t>(next.body.bytes);
    call.stream = next.body.stream ^ mark;
    if (next.type == note_type::allocated) {
      call.action = "allocate";
    } else if (next.type == note_type::refused) {
      call.action = "allocate failure";
      call.address = 0;
    }
    // What a process leaves behind gets a row only if another may use its room. Otherwise a replay
    // would not show it as never freed.
    waiting_.push_back({device, call, owner});
    if (next.type != note_type::abandoned) {
      write_waiting();
    }
  }

  [[nodiscard]] bool is_complete() const {
    return !has_failed_ && std::all_of(files_.begin(), files_.end(),
                                       [](const auto& file) { return file.second.is_complete(); });
  }

 private:
  struct row {
    int device;
    vramkit::detail::logged_call call;
    std::string owner;
  };

  [[nodiscard]] std::string path_for(int device) const { return log_path_for(pattern_, device); }

  vramkit::detail::log_file& file_for(int device) {
    const std::string path = path_for(device);
    return files_.try_emplace(path, path).first->second;
  }

  /// The command goes on whatever becomes of its log.
  template <class Step>
  void go_on_after(const Step& step) {
    try {
      step();
    } catch (const std::invalid_argument& failure) {
      if (!std::exchange(has_failed_, true)) {
        static_cast<void>(std::fprintf(stderr, "%s\n", failure.what()));
      }
    }
  }

  void write_waiting() {
    go_on_after([&] {
      for (row& next : waiting_) {
        next.call.tag = next.owner;
        file_for(next.device).write(next.call);
      }
    });
    waiting_.clear();
  }

  std::string pattern_;
  std::chrono::nanoseconds steady_to_wall_ =
      std::chrono::system_clock::now().time_since_epoch() - steady_time();
  std::map<std::string, vramkit::detail::log_file> files_;
  std::vector<row> waiting_;
  bool has_failed_ = false;
};

}  // namespace vramkit_run
