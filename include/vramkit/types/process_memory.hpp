#pragma once

#include <vramkit/version.hpp>

#include <cstddef>
#include <optional>

VRAMKIT_NAMESPACE_BEGIN

/// One row of nvidia-smi's list of processes.
struct process_memory {
  /// In a container, this may be the host's number for the process.
  unsigned pid = 0;
  /// Empty where the driver does not know, as under WSL.
  std::optional<std::size_t> bytes;
};

VRAMKIT_NAMESPACE_END
