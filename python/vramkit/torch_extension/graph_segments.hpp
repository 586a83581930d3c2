#pragma once

#include "books.hpp"
#include "forwarding.hpp"
#include "segment_plan.hpp"

#include <c10/core/AllocatorConfig.h>
#include <c10/cuda/CUDAGraphsC10Utils.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

namespace vramkit_torch {

using settings = c10::CachingAllocator::AcceleratorAllocatorConfig;

/// The segments that the block could have come from.
inline std::vector<segment_layout> layouts_for(const block& wanted,
                                               const caching::SnapshotInfo& pool) {
  std::vector<segment_layout> layouts;
  for (const auto& segment : pool.segments) {
    if (segment.is_large && segment.device == wanted.device && segment.stream == wanted.stream) {
      segment_layout& layout = layouts.emplace_back();
      std::uintptr_t address = segment.address;
      for (const auto& next : segment.blocks) {
        layout.push_back({next.size, next.active ? address : 0});
        address += next.size;
      }
    }
  }
  return layouts;
}

/// A larger segment for a captured block than the native allocator would take, if that pays and
/// there is room to spare. Its user's settings for segments are left alone.
inline std::optional<std::size_t> better_segment_bytes(caching::CUDAAllocator& native,
                                                       books& counts, const block& wanted,
                                                       c10::MempoolId_t pool) {
  // A block that is small beside what is held can save little, and there may be very many.
  if (wanted.bytes() < counts.native_bytes(wanted.device) / 64 ||
      settings::use_expandable_segments() || settings::max_split_size() != SIZE_MAX ||
      settings::large_segment_size() != default_middling_segment_bytes ||
      settings::roundup_power2_divisions(wanted.bytes()) > 1) {
    return {};
  }
  const segment_plan plan{counts.large_requests(wanted.device, false),
                          counts.large_requests(wanted.device, true), wanted.bytes()};
  if (!plan.follows_the_warm_up()) {
    return {};
  }
  const std::size_t best =
      plan.best_segment_bytes(layouts_for(wanted, native.snapshot(pool, false)));
  // The room counts idle pages that a capture may not be able to give back, and a refusal by the
  // card would reach the user's out-of-memory observers.
  const c10::cuda::CUDAStreamCaptureModeGuard relaxed{cudaStreamCaptureModeRelaxed};
  std::size_t room = 0;
  const bool is_better = best > native_segment_bytes(wanted.bytes()) &&
                         vramkit_available_bytes(wanted.device, &room) == VRAMKIT_SUCCESS &&
                         2 * best <= room && best <= native.getMemoryInfo(wanted.device).first;
  return is_better ? std::optional{best} : std::nullopt;
}

}  // namespace vramkit_torch
