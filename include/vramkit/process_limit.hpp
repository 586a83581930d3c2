#pragma once

#include <vramkit/detail/common_types.hpp>

#include <cstddef>
#include <optional>

VRAMKIT_NAMESPACE_BEGIN

/// Limits this process's whole row in nvidia-smi on one device: the library never takes it higher,
/// and returns idle pages now if it is higher already. Creates no context and waits for no kernel.
///
/// Returns the limit in force, which `VRAMKIT_LIMIT` may make lower than what was asked.
std::optional<std::size_t> set_process_limit(const memory_limit& limit,
                                             std::optional<int> device = {});

VRAMKIT_NAMESPACE_END

#if VRAMKIT_HAS_DEFINITIONS
#include <vramkit/detail/ledger/make_room.hpp>
#include <vramkit/detail/report/ledgers.hpp>

VRAMKIT_NAMESPACE_BEGIN

VRAMKIT_DEFINITION std::optional<std::size_t> set_process_limit(const memory_limit& limit,
                                                                std::optional<int> device) {
  detail::device_ledger& ledger = detail::ledger_of(device);
  ledger.set_process_limit(limit);
  if (const detail::borrowed_context context{ledger.device()}; context.get() != nullptr) {
    const detail::context_scope scope{context.get()};
    detail::shed_excess(ledger);
  }
  return ledger.process_limit();
}

VRAMKIT_NAMESPACE_END
#endif
