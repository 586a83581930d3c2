#pragma once

#include <cstdlib>
#include <string_view>

namespace vramkit_test {

inline constexpr int skipped_status = 77;  // CTest's SKIP_RETURN_CODE

/// With VRAMKIT_REQUIRE_GPU=1 nothing is skipped, so that a missing GPU fails the tests.
inline bool gpu_is_required() {
  const char* value = std::getenv("VRAMKIT_REQUIRE_GPU");  // NOLINT(concurrency-mt-unsafe)
  return value != nullptr && *value != '\0' && value != std::string_view{"0"};
}

}  // namespace vramkit_test
