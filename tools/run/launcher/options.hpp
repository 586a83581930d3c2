#pragma once

#include <vramkit/detail/parse_size.hpp>
#include <vramkit/detail/settings.hpp>

#include <getopt.h>

#include <array>
#include <cstdlib>
#include <optional>
#include <stdexcept>
#include <string>

namespace vramkit_run {

inline constexpr const char* usage = R"(Usage: vramkit-run [OPTION]... [--] COMMAND [ARGUMENT]...
Runs a CUDA program, holds it to a limit, and says where its GPU memory went.

  --limit SIZE     The most that the command and its children may have on each GPU, as
                   nvidia-smi counts it: 4GiB, 1.5G, 33%
  --report FILE    Write the explanation there instead, as JSON if the name ends in .json.
                   Also: json for JSON on standard error, or off
  --plot FILE.svg  Draw the memory over time, by who asked for it
  --log FILE       Log each allocation and free, for vramkit-replay
  --pool           Serve cudaMalloc and cudaFree from a pool, which is faster
  --help, --version

The exit status is the command's, or else 125 for a failure of vramkit-run's own, 126 if the
command cannot be run, and 127 if it is not found.
)";

struct options {
  /// As typed, with semicolons between them.
  std::string limits;
  std::optional<vramkit::detail::report_destination> report = vramkit::detail::report_destination{};
  std::optional<std::string> plot_path;
  std::optional<std::string> log_path;
  bool pool = false;
  bool help = false;
  bool version = false;
  /// Ends with a null.
  char** command = nullptr;

  void add_limit(const std::string& text, const char* setting) {
    vramkit::detail::parse_size(text, setting);
    limits += (limits.empty() ? "" : ";") + text;
  }
};

/// For an output that covers all devices.
inline std::string one_file(const std::string& name, const std::string& option) {
  if (name.find("{device}") != std::string::npos) {
    throw std::invalid_argument{option + " covers every GPU in one file, so it takes no {device}"};
  }
  return vramkit::detail::with_pid(name);
}

inline std::optional<std::string> parse_log_path(const std::string& value) {
  if (value == "-") {
    throw std::invalid_argument{
        "--log needs a file's name, since standard output is the command's"};
  }
  if (vramkit::detail::means_on(value)) {
    throw std::invalid_argument{"--log needs a file's name, such as calls.csv"};
  }
  return vramkit::detail::means_off(value) ? std::nullopt
                                           : std::optional{vramkit::detail::with_pid(value)};
}

/// Throws `std::invalid_argument`.
// NOLINTBEGIN(concurrency-mt-unsafe): there is one thread
inline options parse_options(int count, char** words) {
  constexpr std::array<option, 8> known{{{"limit", required_argument, nullptr, 'l'},
                                         {"report", required_argument, nullptr, 'r'},
                                         {"plot", required_argument, nullptr, 'p'},
                                         {"log", required_argument, nullptr, 'g'},
                                         {"pool", no_argument, nullptr, 'o'},
                                         {"help", no_argument, nullptr, 'h'},
                                         {"version", no_argument, nullptr, 'v'},
                                         {}}};
  options chosen;
  for (int at = optind, letter = 0;
       (letter = getopt_long(count, words, "+:h", known.data(), nullptr)) != -1; at = optind) {
    const std::string typed = words[at];
    const std::string value = optarg != nullptr ? optarg : "";
    if (letter == ':' || (optarg != nullptr && (value.empty() || value.rfind("--", 0) == 0))) {
      throw std::invalid_argument{typed + " needs a value"};
    }
    switch (letter) {
      case 'l':
        chosen.add_limit(value, "--limit");
        break;
      case 'r':
        chosen.report =
            vramkit::detail::parse_report_destination(one_file(value, "--report"), "--report");
        break;
      case 'p':
        chosen.plot_path = one_file(value, "--plot");
        break;
      case 'g':
        chosen.log_path = parse_log_path(value);
        break;
      case 'o':
        chosen.pool = true;
        break;
      case 'h':
        chosen.help = true;
        return chosen;
      case 'v':
        chosen.version = true;
        return chosen;
      default:
        throw std::invalid_argument{"there is no option " + typed + ". See vramkit-run --help"};
    }
  }
  if (optind == count) {
    throw std::invalid_argument{"there is no command to run. See vramkit-run --help"};
  }
  chosen.command = words + optind;

  // The preloaded library reads these too, and could only complain once the program runs.
  if (vramkit::detail::environment_settings().limit.bytes_of(0)) {
    chosen.add_limit(std::getenv("VRAMKIT_LIMIT"), "VRAMKIT_LIMIT");
  }
  return chosen;
}
// NOLINTEND(concurrency-mt-unsafe)

}  // namespace vramkit_run
