#pragma once

#include <vramkit/detail/driver/nvml_api.hpp>
#include <vramkit/types/process_memory.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <utility>
#include <vector>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

/// A value, or the reason why there is none.
template <class T>
struct figure {
  std::optional<T> value;
  std::string reason;

  static figure of(T known) { return {std::move(known), {}}; }
  static figure absent(std::string why) { return {std::nullopt, std::move(why)}; }
};

using process_rows = std::vector<process_memory>;

/// Empty if the id is not listed, or is listed twice, as ids from two namespaces can be.
inline std::optional<std::size_t> bytes_of_pid(const process_rows& rows, unsigned pid) {
  std::optional<std::size_t> bytes;
  unsigned listings = 0;
  for (const process_memory& row : rows) {
    if (row.pid == pid) {
      bytes = row.bytes;
      ++listings;
    }
  }
  return listings == 1 ? bytes : std::nullopt;
}

[[gnu::cold]] inline process_rows largest_first(const process_rows& rows) {
  process_rows sorted;
  for (const process_memory& row : rows) {
    const auto smaller = [&](const process_memory& other) { return other.bytes < row.bytes; };
    sorted.insert(std::find_if(sorted.begin(), sorted.end(), smaller), row);
  }
  return sorted;
}

/// Every version of NVML's record has the id at offset 0 and the bytes at offset 8.
[[gnu::cold]] inline process_rows plausible_rows(const char* records, unsigned count,
                                                 std::size_t record_bytes) {
  constexpr unsigned highest_pid = 1U << 22U;
  constexpr std::uint64_t more_than_any_card = std::uint64_t{1} << 44U;
  process_rows rows;
  for (unsigned i = 0; i < count; ++i) {
    unsigned pid = 0;
    std::uint64_t bytes = 0;
    std::memcpy(&pid, records + (i * record_bytes), sizeof pid);
    std::memcpy(&bytes, records + (i * record_bytes) + 8, sizeof bytes);
    if (pid == 0 || pid > highest_pid) {
      continue;
    }
    if (bytes == nvml_not_available) {
      rows.push_back({pid, std::nullopt});
    } else if (bytes < more_than_any_card) {
      rows.push_back({pid, bytes});
    }
  }
  return rows;
}

/// Drivers have changed the record's size without renaming the call. The size that makes sense of
/// the most rows is taken, and the documented one wins a tie.
inline process_rows decode_rows(const char* records, unsigned count) {
  process_rows best = plausible_rows(records, count, 24);
  for (std::size_t record_bytes = 16; record_bytes <= 64 && best.size() < count;
       record_bytes += 8) {
    process_rows rows = plausible_rows(records, count, record_bytes);
    if (rows.size() > best.size()) {
      best = std::move(rows);
    }
  }
  return best;
}

[[gnu::cold]] inline figure<process_rows> list_processes(const nvml_list_function& list,
                                                         nvml_handle device) {
  constexpr std::size_t room_per_record = 256;  // ten times what is documented
  constexpr unsigned most_rows = 1U << 14U;
  nvml_result result = nvml_insufficient_size;
  for (unsigned capacity = 32; capacity <= most_rows && result == nvml_insufficient_size;) {
    std::string records(capacity * room_per_record, '\0');
    unsigned count = capacity;
    result = list(device, &count, records.data());
    if (result == nvml_success) {
      return figure<process_rows>::of(decode_rows(records.data(), std::min(count, capacity)));
    }
    capacity = 2 * std::clamp(count, capacity, most_rows);
  }
  return figure<process_rows>::absent("NVML does not list the device's processes: " +
                                      describe_nvml_result(result));
}

}  // namespace detail
VRAMKIT_NAMESPACE_END
