#pragma once

#include <vramkit/types/memory_limit.hpp>
#include <vramkit/types/out_of_memory.hpp>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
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
  /// Lets the streams that freed last keep that space while they are busy, where the pool would
  /// otherwise make another stream wait for it. Streams overlap more, and the pool holds more.
  bool prefer_overlap = false;
  /// Pages that were not needed for this long go back. `VRAMKIT_IDLE_TIME` if empty, else never.
  std::optional<std::chrono::milliseconds> idle_time;
  /// Called, with no lock held, in place of throwing `out_of_memory`. Return true to try again.
  std::function<bool(const memory_shortage&)> on_out_of_memory;
  /// A file for a log of every allocation and free. `VRAMKIT_LOG` if empty, else none.
  std::string log_path;
};

VRAMKIT_NAMESPACE_END
