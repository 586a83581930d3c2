#pragma once

// NVML's binary interface, since some toolkits come without nvml.h.

#include <array>
#include <cstddef>

namespace vramkit_sim::detail::nvml {

using status = int;
inline constexpr status success = 0;
inline constexpr status uninitialized = 1;
inline constexpr status invalid_argument = 2;
inline constexpr status not_supported = 3;
inline constexpr status no_permission = 4;
inline constexpr status not_found = 6;
inline constexpr status insufficient_size = 7;
inline constexpr status driver_not_loaded = 9;
inline constexpr status function_not_found = 13;
inline constexpr status gpu_is_lost = 15;
inline constexpr status library_mismatch = 18;
inline constexpr status out_of_memory = 20;
inline constexpr status version_mismatch = 25;

inline constexpr unsigned long long value_not_available = ~0ULL;
inline constexpr unsigned no_instance = ~0U;

using handle = struct opaque_device*;

struct memory_v1 {
  unsigned long long total;
  unsigned long long free;
  unsigned long long used;
};

struct memory_v2 {
  unsigned version;
  unsigned long long total;
  unsigned long long reserved;
  unsigned long long free;
  unsigned long long used;
};

inline constexpr unsigned memory_v2_version = sizeof(memory_v2) | (2U << 24);

struct utilization {
  unsigned gpu;
  unsigned memory;
};

struct pci_info {
  std::array<char, 16> legacy_bus_id;
  unsigned domain;
  unsigned bus;
  unsigned device;
  unsigned device_id;
  unsigned subsystem_id;
  std::array<char, 32> bus_id;
};

struct process_info {
  unsigned pid;
  unsigned long long used_bytes;
  unsigned gpu_instance = no_instance;
  unsigned compute_instance = no_instance;
};

static_assert(sizeof(memory_v2) == 40 && sizeof(pci_info) == 68 && sizeof(process_info) == 24);

}  // namespace vramkit_sim::detail::nvml
