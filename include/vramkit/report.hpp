#pragma once

#include <vramkit/detail/common_types.hpp>

#include <iosfwd>
#include <optional>
#include <string>

VRAMKIT_NAMESPACE_BEGIN

/// Explains this process's row in nvidia-smi. Creates no context, waits for no kernel and disturbs
/// no graph capture. A figure that cannot be had is absent, with the reason in `notes`.
[[nodiscard]] memory_report report(std::optional<int> device = {});

/// One line of JSON, whose members are named as the report's are.
[[nodiscard]] std::string to_json(const memory_report& lines);

namespace detail {
std::string to_table(const memory_report& lines);
}  // namespace detail

/// Prints a table in MiB.
template <class Traits>
std::basic_ostream<char, Traits>& operator<<(std::basic_ostream<char, Traits>& out,
                                             const memory_report& lines) {
  return out << detail::to_table(lines);
}

VRAMKIT_NAMESPACE_END

#if VRAMKIT_HAS_DEFINITIONS
#include <vramkit/detail/report/ledgers.hpp>

VRAMKIT_NAMESPACE_BEGIN

VRAMKIT_DEFINITION memory_report report(std::optional<int> device) {
  return detail::read_report(detail::ledger_of(device));
}

VRAMKIT_DEFINITION std::string to_json(const memory_report& lines) {
  return detail::report_json(lines);
}

VRAMKIT_DEFINITION std::string detail::to_table(const memory_report& lines) {
  return format_report(lines);
}

VRAMKIT_NAMESPACE_END
#endif
