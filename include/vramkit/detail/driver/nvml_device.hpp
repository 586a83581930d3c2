#pragma once

#include <vramkit/detail/driver/check.hpp>
#include <vramkit/detail/driver/cuda_api.hpp>
#include <vramkit/detail/driver/nvml_processes.hpp>
#include <vramkit/types/card_memory.hpp>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

/// "01234567-89ab-cdef-0123-456789abcdef"
inline std::string format_uuid(const CUuuid& uuid) {
  constexpr std::string_view digits = "0123456789abcdef";
  std::string text;
  for (const char byte : uuid.bytes) {
    if (const std::size_t at = text.size(); at == 8 || at == 13 || at == 18 || at == 23) {
      text += '-';
    }
    text += digits[static_cast<unsigned char>(byte) / 16];
    text += digits[static_cast<unsigned char>(byte) % 16];
  }
  return text;
}

enum class process_list : std::uint8_t { compute, graphics, mps_clients };

/// NVML's view of a CUDA device. It owns nothing and never changes, so it needs no lock. Creates no
/// context, and no failure of NVML's is an error.
class nvml_device {
 public:
  /// The two libraries number devices differently, so only the UUID is trusted.
  [[gnu::cold]] explicit nvml_device(int device) : failure_{nvml().failure} {
    CUuuid uuid{};
    check(cuda().device_uuid(&uuid, device), "reading the device's UUID");
    const std::string text = format_uuid(uuid);
    uuid_ = "GPU-" + text;
    if (!failure_.empty()) {
      return;
    }
    const nvml_result result = nvml().handle_by_uuid(uuid_.c_str(), &handle_);
    if (result == nvml_success) {
      return;
    }
    if (nvml().handle_by_uuid(("MIG-" + text).c_str(), &handle_) == nvml_success) {
      uuid_ = "MIG-" + text;
    } else {
      failure_ = concat({"NVML does not open device ", text, ": ", describe_nvml_result(result)});
    }
  }

  /// The card with that number in nvidia-smi, if there is one. Does not start CUDA.
  static std::optional<nvml_device> at_index(unsigned index) {
    nvml_device card;
    std::array<char, 96> uuid{};
    if (nvml().handle_by_index(index, &card.handle_) != nvml_success ||
        nvml().uuid(card.handle_, uuid.data(), uuid.size() - 1) != nvml_success) {
      return std::nullopt;
    }
    card.uuid_ = uuid.data();
    return card;
  }

  /// As nvidia-smi writes it.
  [[nodiscard]] const std::string& uuid() const noexcept { return uuid_; }

  [[nodiscard, gnu::cold]] figure<process_rows> processes(process_list list) const {
    if (!failure_.empty()) {
      return figure<process_rows>::absent(failure_);
    }
    if (list == process_list::graphics) {
      return list_processes(nvml().graphics_processes, handle_);
    }
    return list_processes(
        list == process_list::compute ? nvml().compute_processes : nvml().mps_processes, handle_);
  }

  /// Empty if NVML does not tell.
  [[nodiscard, gnu::cold]] process_rows listed(process_list list) const {
    return processes(list).value.value_or(process_rows{});
  }

  /// Adds those that `rows` lacks: a process that both computes and draws is in two lists.
  [[gnu::cold]] void add_processes(process_list list, process_rows& rows) const {
    for (const process_memory& row : listed(list)) {
      const auto same = [&](const process_memory& known) { return known.pid == row.pid; };
      if (std::none_of(rows.begin(), rows.end(), same)) {
        rows.push_back(row);
      }
    }
  }

  /// In percent.
  [[nodiscard]] figure<unsigned> utilization() const {
    if (!failure_.empty()) {
      return figure<unsigned>::absent(failure_);
    }
    nvml_utilization rates;
    const nvml_result result = nvml().utilization(handle_, &rates);
    return result == nvml_success
               ? figure<unsigned>::of(rates.gpu)
               : figure<unsigned>::absent("NVML does not tell how busy the device is: " +
                                          describe_nvml_result(result));
  }

  [[nodiscard, gnu::cold]] figure<card_memory> memory() const {
    using answer = figure<card_memory>;
    if (!failure_.empty()) {
      return answer::absent(failure_);
    }
    const auto known = [](const auto& read) {
      return read.total != 0 && read.total != nvml_not_available && read.used <= read.total;
    };
    if (nvml_memory_v2 v2; nvml().memory_v2(handle_, &v2) == nvml_success && known(v2)) {
      return answer::of({card_source::nvml, v2.total, v2.reserved, v2.used, v2.free});
    }
    nvml_memory_v1 v1;
    const nvml_result result = nvml().memory_v1(handle_, &v1);
    if (result == nvml_success && known(v1)) {
      return answer::of({card_source::nvml_v1, v1.total, std::nullopt, v1.used, v1.free});
    }
    return answer::absent("NVML has no totals for the device" +
                          (result == nvml_success ? "" : ": " + describe_nvml_result(result)));
  }

 private:
  nvml_device() = default;

  std::string failure_;
  std::string uuid_;
  nvml_handle handle_ = nullptr;
};

}  // namespace detail
VRAMKIT_NAMESPACE_END
