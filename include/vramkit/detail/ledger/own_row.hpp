#pragma once

#include <vramkit/detail/ledger/row_probe.hpp>

#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <mutex>
#include <optional>
#include <utility>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

/// This process's row in nvidia-smi, on one device: proved once, then read by its id.
class own_row {
 public:
  explicit own_row(int device) : device_{device} {}

  /// NVML is not started before the first call.
  const nvml_device& card() {
    const std::lock_guard lock{card_mutex_};
    if (!card_) {
      card_.emplace(device_);
    }
    return *card_;
  }

  /// True once `identify` has nothing more to try.
  [[nodiscard]] bool settled() const {
    const std::lock_guard lock{mutex_};
    return identity_.value || tries_left_ == 0;
  }

  /// Needs a current context on the device, and relaxed capture mode.
  void identify(bool context_is_new) {
    const std::lock_guard lock{mutex_};
    if (!identity_.value && tries_left_ > 0) {
      --tries_left_;
      identity_ = search(context_is_new);
      process_ = getpid();
    }
  }

  [[nodiscard]] std::optional<row_identity> identity() const {
    const std::lock_guard lock{mutex_};
    return identity_.value;
  }

  figure<std::size_t> bytes() {
    using answer = figure<std::size_t>;
    const std::lock_guard lock{mutex_};
    if (!identity_.value) {
      return answer::absent(identity_.reason);
    }
    if (process_ != getpid()) {
      return answer::absent("the row is that of the process from which this one was forked");
    }
    const auto rows = card().processes(identity_.value->list);
    if (!rows.value) {
      return answer::absent(rows.reason);
    }
    const auto bytes = bytes_of_pid(*rows.value, identity_.value->pid);
    return bytes ? answer::of(*bytes)
                 : answer::absent("NVML has no single figure for this process at present");
  }

 private:
  figure<row_identity> search(bool context_is_new) {
    using answer = figure<row_identity>;
    auto rows = card().processes(process_list::compute);
    if (!rows.value) {
      return answer::absent(rows.reason);
    }
    const bool virtual_memory =
        device_flag(device_, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED)
            .value_or(false);
    if (!virtual_memory && !context_is_new) {
      // The probe would need `cuMemFree`.
      return answer::absent(
          "without virtual memory, telling this process's row would wait for its kernels");
    }
    const bool has_unknowns = std::any_of(rows.value->begin(), rows.value->end(),
                                          [](const process_row& row) { return !row.bytes; });
    answer found = probe_for_row(card(), device_, std::move(*rows.value), virtual_memory);
    if (!found.value && has_unknowns) {
      found.reason = "NVML lists processes with their memory not available, as it does under WSL";
    }
    return found;
  }

  int device_;
  std::mutex card_mutex_;
  std::optional<nvml_device> card_;

  /// Held during a probe, so that no reader sees its pages.
  mutable std::mutex mutex_;
  figure<row_identity> identity_{std::nullopt, "this process's row has not been looked for"};
  /// More than one, since a full card or another thread's allocations can spoil a try.
  int tries_left_ = 3;
  pid_t process_ = 0;
};

}  // namespace detail
VRAMKIT_NAMESPACE_END
