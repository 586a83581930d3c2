#pragma once

#include <vramkit/detail/ledger/ledgers.hpp>
#include <vramkit/detail/ledger/report_reader.hpp>
#include <vramkit/detail/ledger/report_table.hpp>
#include <vramkit/types/memory_report.hpp>

#include <optional>
#include <ostream>

VRAMKIT_NAMESPACE_BEGIN

/// Explains this process's row in nvidia-smi. Creates no context, waits for no kernel and disturbs
/// no graph capture. A figure that cannot be had is absent, with the reason in `notes`.
[[nodiscard]] inline memory_report report(std::optional<int> device = {}) {
  return detail::read_report(detail::ledger_of(device));
}

/// Prints a table in MiB.
inline std::ostream& operator<<(std::ostream& out, const memory_report& lines) {
  return out << detail::format_report(lines);
}

VRAMKIT_NAMESPACE_END
