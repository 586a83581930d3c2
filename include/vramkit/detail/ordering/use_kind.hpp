#pragma once

#include <vramkit/version.hpp>

#include <cstdint>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

/// Two uses conflict unless both are reads.
enum class use_kind : std::uint8_t { read, write };

}  // namespace detail
VRAMKIT_NAMESPACE_END
