#pragma once

#include <unistd.h>

#include <array>
#include <cstddef>
#include <cstdio>
#include <optional>
#include <sstream>

/// What the nvidia-smi program prints for this process, if it runs and has a figure.
inline std::optional<std::size_t> nvidia_smi_mib() {
  // NOLINTNEXTLINE(bugprone-command-processor): a fixed command
  std::FILE* output = popen(
      "nvidia-smi --query-compute-apps=pid,used_gpu_memory --format=csv,noheader,nounits", "r");
  if (output == nullptr) {
    return std::nullopt;
  }
  std::optional<std::size_t> figure;
  std::array<char, 256> line{};
  while (std::fgets(line.data(), line.size(), output) != nullptr) {
    std::istringstream row{line.data()};
    pid_t pid = 0;
    char comma = 0;
    std::size_t mib = 0;
    if (row >> pid >> comma >> mib && pid == getpid()) {
      figure = mib;
    }
  }
  pclose(output);
  return figure;
}
