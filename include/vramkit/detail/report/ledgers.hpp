#pragma once

#include <vramkit/detail/ledger/device_ledger.hpp>
#include <vramkit/detail/process_wide.hpp>
#include <vramkit/detail/report/report_json.hpp>
#include <vramkit/detail/report/report_reader.hpp>
#include <vramkit/detail/report/report_table.hpp>
#include <vramkit/detail/settings.hpp>
#include <vramkit/detail/text.hpp>

#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <exception>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

/// Owns each device's ledger, under its own lock. It lies above them to report on them at exit.
struct ledgers {
  static constexpr const char* process_key = "ledgers";
  std::mutex mutex;
  std::map<int, device_ledger> used;
  /// The process that reports at its exit, which its forked children must not.
  pid_t reporter = 0;
};

/// By device.
inline std::vector<device_ledger*> used_ledgers() {
  auto& all = process_wide<ledgers>();
  const std::lock_guard lock{all.mutex};
  std::vector<device_ledger*> found;
  found.reserve(all.used.size());
  for (auto& [device, ledger] : all.used) {
    found.push_back(&ledger);
  }
  return found;
}

/// Sets `errno` if it fails.
inline bool write_file(const std::string& path, const std::string& text) {
  std::FILE* file = std::fopen(path.c_str(), "w");
  if (file == nullptr) {
    return false;
  }
  const bool written = std::fputs(text.c_str(), file) >= 0;
  return std::fclose(file) == 0 && written;
}

/// Reports on every device that the library has been used on, as `VRAMKIT_REPORT` asks.
[[gnu::cold]] inline void report_at_exit() noexcept {
  try {
    if (process_wide<ledgers>().reporter != getpid()) {
      return;
    }
    const report_destination& to = environment_settings().report_at_exit.value();
    std::string text;
    for (device_ledger* ledger : used_ledgers()) {
      const memory_report lines = read_report(*ledger);
      text += to.json ? report_json(lines) + '\n' : format_report(lines);
    }
    if (!to.path.empty()) {
      const std::string complaint = "vramkit: cannot write VRAMKIT_REPORT's file " + to.path;
      if (write_file(with_pid(to.path), text)) {
        return;
      }
      std::perror(complaint.c_str());
    }
    static_cast<void>(std::fputs(text.c_str(), stderr));
  } catch (const std::exception& failure) {
    static_cast<void>(std::fprintf(stderr, "%s, so there is no report at exit\n", failure.what()));
  }
}

/// The ledger of a device, by default the current one. Creates no context.
inline device_ledger& ledger_of(std::optional<int> device) {
  const bool wants_report = environment_settings().report_at_exit.has_value();
  const int ordinal = resolve_device(device);
  auto& all = process_wide<ledgers>();
  const std::lock_guard lock{all.mutex};
  device_ledger& ledger = all.used.try_emplace(ordinal, ordinal).first->second;
  // Handlers run last to first, so one that is added after the driver's start finds it alive.
  if (wants_report && all.reporter == 0 && std::atexit(report_at_exit) == 0) {
    pin_this_module();
    all.reporter = getpid();
  }
  return ledger;
}

}  // namespace detail
VRAMKIT_NAMESPACE_END
