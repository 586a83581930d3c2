#pragma once

// Gets the library into the command's processes, or says why the loader will leave it out.

#include "run/board.hpp"
#include "run/launcher/elf_file.hpp"
#include "run/launcher/options.hpp"

#include <sys/stat.h>
#include <sys/xattr.h>

#include <cstdlib>
#include <filesystem>
#include <sstream>
#include <string>

namespace vramkit_run {

// NOLINTBEGIN(concurrency-mt-unsafe): there is one thread

inline std::string variable(const char* name) {
  const char* text = std::getenv(name);
  return text != nullptr ? text : "";
}

/// Where it is installed, or else beside the launcher, where it is built.
inline std::string find_preload_library() {
  namespace fs = std::filesystem;
  const fs::path folder = fs::read_symlink("/proc/self/exe").parent_path();
  const fs::path installed = (folder / VRAMKIT_RUN_LIBRARY).lexically_normal();
  for (const fs::path& place : {folder / installed.filename(), installed}) {
    if (fs::exists(place)) {
      return place;
    }
  }
  throw std::runtime_error{"its library is missing: " + installed.string()};
}

inline void prepare_environment(const options& chosen, const board& shared) {
  std::string library = find_preload_library();
  // The loader takes these for separators, and knows no way to quote them.
  if (library.find_first_of(" :") != std::string::npos) {
    library = path_of_descriptor(or_throw(open(library.c_str(), O_RDONLY | O_CLOEXEC), library));
  }
  const auto join = [](const std::string& first, const std::string& second) {
    return first + (first.empty() || second.empty() ? "" : ":") + second;
  };
  // Last, so that the others see the program's calls, and this one what reaches the driver.
  setenv("LD_PRELOAD", join(variable("LD_PRELOAD"), library).c_str(), 1);
  // Or a program built with AddressSanitizer would not start.
  setenv("ASAN_OPTIONS", join("verify_asan_link_order=0", variable("ASAN_OPTIONS")).c_str(), 1);
  setenv(board_variable, shared.address().c_str(), 1);
  setenv(limits_variable, chosen.limits.c_str(), 1);
  setenv(pool_variable, chosen.pool ? "1" : "", 1);
  // The limit is the card's size from now on, and a program with vramkit would take a share of it.
  unsetenv("VRAMKIT_LIMIT");
}

// NOLINTEND(concurrency-mt-unsafe)

inline std::string find_program(const std::string& name) {
  std::istringstream folders{name.find('/') == std::string::npos ? variable("PATH") : ""};
  for (std::string folder; std::getline(folders, folder, ':');) {
    if (const auto path = std::filesystem::path{folder} / name; access(path.c_str(), X_OK) == 0) {
      return path;
    }
  }
  return name;
}

/// Reads as "is linked statically". Empty if there is none.
inline std::string obstacle_to_preloading(const std::string& path) {
  const elf_file program{path};
  if (!program.is_elf()) {
    return {};
  }
  struct stat status{};
  stat(path.c_str(), &status);
  if (((status.st_mode & S_ISUID) != 0 && status.st_uid != getuid()) ||
      ((status.st_mode & S_ISGID) != 0 && status.st_gid != getgid()) ||
      (getuid() != 0 && getxattr(path.c_str(), "security.capability", nullptr, 0) > 0)) {
    return "runs with rights of its own";
  }
  if (!program.is_for_machine_of(elf_file{"/proc/self/exe"})) {
    return "is built for another kind of processor";
  }
  return program.has_dynamic_loader() ? "" : "is linked statically";
}

inline bool is_script(const elf_file& file) { return file.bytes().substr(0, 2) == "#!"; }

inline bool is_program(const std::string& path) {
  const elf_file file{path};
  return file.is_elf() || is_script(file);
}

/// The program that a command starts: for a script, its interpreter.
inline std::string program_behind(const std::string& command) {
  std::string path = find_program(command);
  if (const elf_file script{path}; is_script(script)) {
    std::istringstream{std::string{script.bytes().substr(2, 256)}} >> path;
  }
  return path;
}

}  // namespace vramkit_run
