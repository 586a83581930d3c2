#pragma once

#include <vramkit/version.hpp>

#include <cstddef>
#include <optional>

VRAMKIT_NAMESPACE_BEGIN

/// The heap behind in-kernel `malloc` and `new`, once its memory is taken.
struct device_heap {
  /// Its size as the driver reads it back: at least what was asked.
  std::size_t granted_bytes = 0;
  /// What taking it added to the process's row in nvidia-smi, the driver's support for `malloc`
  /// included. Empty if the row cannot be read, or if a kernel took the heap first.
  std::optional<std::size_t> charged_bytes;
};

VRAMKIT_NAMESPACE_END
