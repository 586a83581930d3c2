#pragma once

#include <vramkit/detail/parse_size.hpp>

#include <cerrno>
#include <filesystem>
#include <fstream>
#include <stdexcept>
#include <string>
#include <system_error>

namespace vramkit_tools {

/// `what` reads as "the plot".
inline std::system_error write_error(const std::string& path, const std::string& what) {
  return {errno, std::generic_category(), "cannot write " + what + " to \"" + path + '"'};
}

/// Leaves whatever is there as it was.
inline void require_writable(const std::string& path, const std::string& what) {
  namespace fs = std::filesystem;
  std::error_code absent;
  if (fs::is_fifo(path, absent)) {
    return;  // its reader would take the probe's end for the end
  }
  const bool existed = fs::exists(fs::symlink_status(path, absent));
  if (const std::ofstream probe{path, std::ios::app}; !probe) {
    throw write_error(path, what);
  }
  if (!existed) {
    fs::remove(path);
  }
}

inline void check_plot_path(const std::string& path) {
  // Or "--plot *.csv" would draw the second log over the first.
  if (vramkit::detail::lower_case(std::filesystem::path{path}.extension().string()) != ".svg") {
    throw std::runtime_error{"--plot is \"" + path + "\", but the plot's name must end in .svg"};
  }
  require_writable(path, "the plot");
}

/// Such a file has others' output in it.
inline bool is_standard_stream(const std::string& path) {
  std::error_code absent;
  return std::filesystem::equivalent(path, "/dev/stdout", absent) ||
         std::filesystem::equivalent(path, "/dev/stderr", absent);
}

template <class Write>
void save(const std::string& path, const std::string& what, const Write& write) {
  std::ofstream file{path, is_standard_stream(path) ? std::ios::app : std::ios::trunc};
  write(file);
  file.close();
  if (!file) {
    throw write_error(path, what);
  }
}

}  // namespace vramkit_tools
