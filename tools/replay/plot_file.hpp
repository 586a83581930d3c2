#pragma once

#include "replay/summary.hpp"

#include <vramkit/detail/parse_size.hpp>

#include <cerrno>
#include <filesystem>
#include <fstream>
#include <stdexcept>
#include <string>
#include <system_error>

namespace vramkit_tools {

inline std::system_error plot_write_error(const std::string& path) {
  return {errno, std::generic_category(), "cannot write the plot to \"" + path + '"'};
}

/// Throws unless the plot can go to `path`. Leaves whatever is there as it was.
inline void check_plot_path(const std::string& path, const std::string& log_path) {
  namespace fs = std::filesystem;
  std::error_code absent;
  if (fs::equivalent(path, log_path, absent)) {
    throw std::runtime_error{"--plot \"" + path + "\" is the log itself. Name another file"};
  }
  // Or "--plot *.csv" would draw the second log over the first.
  if (vramkit::detail::lower_case(fs::path{path}.extension().string()) != ".svg") {
    throw std::runtime_error{"--plot is \"" + path + "\", but the plot's name must end in .svg"};
  }
  const bool existed = fs::exists(fs::symlink_status(path, absent));
  if (const std::ofstream probe{path, std::ios::app}; !probe) {
    throw plot_write_error(path);
  }
  if (!existed) {
    fs::remove(path);
  }
}

inline void save_plot(const std::string& path, const replay_summary& summary) {
  std::ofstream file{path};
  print_svg(file, summary);
  file.close();
  if (!file) {
    throw plot_write_error(path);
  }
}

}  // namespace vramkit_tools
