#pragma once

#include <vramkit/version.hpp>

#include <cstddef>
#include <string>

VRAMKIT_NAMESPACE_BEGIN

struct live_block {
  void* pointer = nullptr;
  std::size_t bytes = 0;
  /// Empty if it has none.
  std::string tag;
};

VRAMKIT_NAMESPACE_END
