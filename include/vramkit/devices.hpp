#pragma once

#include <vramkit/detail/driver/device_survey.hpp>
#include <vramkit/types/device_info.hpp>

#include <cstddef>
#include <utility>
#include <vector>

VRAMKIT_NAMESPACE_BEGIN

/// Every device that this process may use, in CUDA's order. Creates no context.
[[nodiscard]] inline std::vector<device_info> devices() {
  int count = 0;
  detail::check(detail::cuda().device_count(&count), "counting devices");
  std::vector<device_info> all;
  all.reserve(static_cast<std::size_t>(count));
  for (int device = 0; device < count; ++device) {
    all.push_back(detail::survey_device(device));
  }
  return all;
}

/// The device with the most free memory. Those whose free memory NVML does not tell rank last, by
/// their size. Creates no context.
[[nodiscard]] inline int emptiest_device() {
  const auto rank = [](const device_info& info) {
    return std::pair{info.memory.free_bytes, info.memory.total_bytes};
  };
  const std::vector<device_info> all = devices();
  const device_info* best = nullptr;
  for (const device_info& next : all) {
    best = best == nullptr || rank(next) > rank(*best) ? &next : best;
  }
  return detail::resolve_device(best != nullptr ? best->device : 0);
}

VRAMKIT_NAMESPACE_END
