#pragma once

#include <vramkit/types/memory_limit.hpp>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

VRAMKIT_NAMESPACE_BEGIN

enum class pool_backend : std::uint8_t {
  automatic,       ///< Virtual memory where the device has it, else segments.
  virtual_memory,  ///< Pages that can move between addresses.
  segments,        ///< `cuMemAlloc` ranges.
};

struct pool_options {
  /// The current device if empty.
  std::optional<int> device;
  /// Shown in reports and errors.
  std::string name;
  /// The most that this pool's pages may add up to.
  memory_limit limit;
  /// Taken at creation, and never trimmed away.
  std::size_t kept_bytes = 0;
  pool_backend backend = pool_backend::automatic;
};

VRAMKIT_NAMESPACE_END
