#pragma once

#include <vramkit/detail/json.hpp>
#include <vramkit/types/memory_report.hpp>

#include <string>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

/// Raised when a member goes or changes its meaning, and not when one is added.
inline constexpr int report_format_version = 1;

inline std::string tag_json(const tag_usage& tag) {
  return json_object{}
      .text("name", tag.name)
      .number("in_use_bytes", tag.in_use_bytes)
      .number("peak_bytes", tag.peak_bytes)
      .done();
}

inline std::string pool_json(const pool_line& pool) {
  return json_object{}
      .text("name", pool.name)
      .number("in_use_bytes", pool.stats.in_use_bytes)
      .number("rounding_bytes", pool.stats.rounding_bytes)
      .number("idle_bytes", pool.stats.idle_bytes)
      .number("graph_bytes", pool.stats.graph_bytes)
      .number("held_bytes", pool.stats.held_bytes)
      .number("peak_held_bytes", pool.stats.peak_held_bytes)
      .number("live_blocks", pool.stats.live_blocks)
      .number("rejected_frees", pool.stats.rejected_frees)
      .number("limit_bytes", pool.stats.limit_bytes)
      .list("tags", pool.tags, tag_json)
      .done();
}

inline std::string measured_json(const measured_line& line) {
  return json_object{}.text("name", line.name).number("bytes", line.bytes).done();
}

inline const char* name_of(card_source source) {
  switch (source) {
    case card_source::nvml:
      return "nvml";
    case card_source::nvml_v1:
      return "nvml_v1";
    case card_source::cuda:
      break;
  }
  return "cuda";
}

inline std::string card_json(const card_memory& card) {
  return json_object{}
      .text("source", name_of(card.source))
      .number("total_bytes", card.total_bytes)
      .number("reserved_bytes", card.reserved_bytes)
      .number("used_bytes", card.used_bytes)
      .number("free_bytes", card.free_bytes)
      .done();
}

inline std::string pinned_json(const pinned_line& pinned) {
  return json_object{}
      .number("in_use_bytes", pinned.in_use_bytes)
      .number("held_bytes", pinned.held_bytes)
      .number("peak_held_bytes", pinned.peak_held_bytes)
      .done();
}

[[gnu::cold]] inline std::string report_json(const memory_report& report) {
  return json_object{}
      .number("format_version", report_format_version)
      .number("device", report.device)
      .text("device_name", report.device_name)
      .list("pools", report.pools, pool_json)
      .number("heap_bytes", report.heap_bytes)
      .number("stack_bytes", report.stack_bytes)
      .number("async_pool_bytes", report.async_pool_bytes)
      .number("graph_node_bytes", report.graph_node_bytes)
      .number("context_bytes", report.context_bytes)
      .number("preexisting_bytes", report.preexisting_bytes)
      .list("measured", report.measured, measured_json)
      .number("unattributed_bytes", report.unattributed_bytes)
      .number("process_bytes", report.process_bytes)
      .number("limit_bytes", report.limit_bytes)
      .raw("card", card_json(report.card))
      .raw("pinned_host", pinned_json(report.pinned_host))
      .list("notes", report.notes, json_string)
      .done();
}

}  // namespace detail
VRAMKIT_NAMESPACE_END
