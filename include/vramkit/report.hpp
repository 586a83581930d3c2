#pragma once

#include <vramkit/detail/ledger/ledgers.hpp>
#include <vramkit/detail/ledger/report_json.hpp>
#include <vramkit/detail/ledger/report_reader.hpp>
#include <vramkit/detail/ledger/report_table.hpp>
#include <vramkit/types/memory_report.hpp>

#include <iosfwd>
#include <optional>
#include <string>

VRAMKIT_NAMESPACE_BEGIN

/// Explains this process's row in nvidia-smi. Creates no context, waits for no kernel and disturbs
/// no graph capture. A figure that cannot be had is absent, with the reason in `notes`.
[[nodiscard]] inline memory_report report(std::optional<int> device = {}) {
  return detail::read_report(detail::ledger_of(device));
}

/// One line of JSON, whose members are named as the report's are.
[[nodiscard]] inline std::string to_json(const memory_report& lines) {
  return detail::report_json(lines);
}

/// Prints a table in MiB. A template, so that only those who print pay for `<ostream>`.
template <class Traits>
std::basic_ostream<char, Traits>& operator<<(std::basic_ostream<char, Traits>& out,
                                             const memory_report& lines) {
  return out << detail::format_report(lines);
}

VRAMKIT_NAMESPACE_END
