#pragma once

#include <vramkit/detail/ledger/device_ledger.hpp>
#include <vramkit/detail/process_wide.hpp>

#include <map>
#include <mutex>
#include <optional>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

struct ledgers {
  static constexpr const char* process_key = "ledgers";
  std::mutex mutex;
  std::map<int, device_ledger> by_device;
};

/// The ledger of a device, by default the current one. Creates no context.
inline device_ledger& ledger_of(std::optional<int> device) {
  const int ordinal = resolve_device(device);
  auto& all = process_wide<ledgers>();
  const std::lock_guard lock{all.mutex};
  return all.by_device.try_emplace(ordinal, ordinal).first->second;
}

}  // namespace detail
VRAMKIT_NAMESPACE_END
