#pragma once

#include <vramkit/version.hpp>

#include <chrono>
#include <string>

VRAMKIT_NAMESPACE_BEGIN

struct kernel_allocator_options {
  /// Its line in the report.
  std::string name = "kernel allocator";
  /// With false there is no helper thread, and the heap has only what `reserve` gave it.
  bool grows = true;
  /// How long a kernel waits for the host's answer. From 1 ms to an hour.
  std::chrono::milliseconds patience{2000};
};

VRAMKIT_NAMESPACE_END
