#pragma once

#include <vramkit/version.hpp>

#include <cstddef>
#include <cstdint>
#include <optional>

VRAMKIT_NAMESPACE_BEGIN

enum class card_source : std::uint8_t {
  nvml,     ///< The figures that nvidia-smi shows.
  nvml_v1,  ///< NVML's older query, whose "used" includes the reserved memory.
  cuda,     ///< NVML has no answer. CUDA's total leaves the reserved memory out.
};

/// A whole card or MIG slice, with every process on it.
struct card_memory {
  card_source source = card_source::cuda;
  std::size_t total_bytes = 0;
  std::optional<std::size_t> reserved_bytes;
  std::optional<std::size_t> used_bytes;
  std::optional<std::size_t> free_bytes;
};

VRAMKIT_NAMESPACE_END
