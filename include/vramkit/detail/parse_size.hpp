#pragma once

#include <vramkit/detail/bytes.hpp>
#include <vramkit/detail/text.hpp>
#include <vramkit/types/memory_limit.hpp>

#include <algorithm>
#include <cstddef>
#include <initializer_list>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

inline std::string_view trim_spaces(std::string_view text) {
  constexpr std::string_view spaces = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(spaces), text.size()));
  return text.substr(0, text.find_last_not_of(spaces) + 1);
}

[[gnu::cold]] inline std::string lower_case(std::string_view text) {
  std::string lower{text};
  for (char& c : lower) {
    c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  }
  return lower;
}

[[gnu::cold]] inline bool is_one_of(std::string_view word,
                                    std::initializer_list<std::string_view> words) {
  return std::find(words.begin(), words.end(), word) != words.end();
}

[[gnu::cold]] inline std::invalid_argument bad_setting(std::string_view setting,
                                                       std::string_view text, const char* reason,
                                                       const char* valid_forms) {
  return std::invalid_argument{
      concat({"vramkit: ", setting, " is \"", text, "\", which ", reason, ". Give ", valid_forms})};
}

/// A number and its unit, as a person types them. The number is `digits / scale`, kept apart so
/// that "1.1GB" comes out exact.
struct quantity {
  long double digits = 0;
  long double scale = 1;
  std::string_view unit;
};

/// Takes digits with at most one decimal point or comma, whatever the locale, or else throws
/// `bad_setting`. `not_one` reads as "is not a size".
[[gnu::cold]] inline quantity parse_quantity(std::string_view text, std::string_view setting,
                                             const char* not_one, const char* forms) {
  constexpr std::size_t max_length = 64;
  const std::string_view trimmed = trim_spaces(text);
  const std::string_view numeral = trimmed.substr(0, trimmed.find_first_not_of("0123456789.,"));
  quantity typed{0, 1, trim_spaces(trimmed.substr(numeral.size()))};
  std::size_t points = 0;
  for (const char c : numeral) {
    if (c == '.' || c == ',') {
      ++points;
    } else {
      typed.digits = typed.digits * 10 + (c - '0');
      typed.scale *= points > 0 ? 10 : 1;
    }
  }
  if (points > 1 || points == numeral.size() || numeral.size() > max_length) {
    throw bad_setting(setting, text, trimmed.substr(0, 1) == "-" ? "is negative" : not_one, forms);
  }
  if (numeral.find(',') != std::string_view::npos && typed.scale == 1000 && typed.digits >= 1000) {
    throw bad_setting(setting, text, "is ambiguous: its comma could mark decimals or thousands",
                      forms);
  }
  return typed;
}

/// G, Gi and GiB are binary; GB is decimal.
[[gnu::cold]] inline std::optional<std::size_t> bytes_per_unit(std::string_view text) {
  const std::string unit = lower_case(text);
  if (is_one_of(unit, {"", "b", "bytes"})) {
    return 1;
  }
  std::size_t binary = 1;
  std::size_t decimal = 1;
  const std::string_view suffix = std::string_view{unit}.substr(1);
  for (const char prefix : {'k', 'm', 'g', 't'}) {
    binary *= 1024;
    decimal *= 1000;
    if (unit.front() == prefix && is_one_of(suffix, {"", "i", "ib", "b"})) {
      return suffix == "b" ? decimal : binary;
    }
  }
  return {};
}

/// A size or a share of the card, as a person types it. Throws `std::invalid_argument`, naming
/// `setting`, for text that is wrong or could mean two things.
[[gnu::cold]] inline memory_limit parse_size(std::string_view text, std::string_view setting) {
  const char* forms =
      "a size (4GiB, 1.5G, 4096MiB, 4GB, 4294967296) or a share of the card (33%, 0.333)";
  const auto refusal = [&](const char* why) { return bad_setting(setting, text, why, forms); };
  const auto [digits, scale, unit] = parse_quantity(text, setting, "is not a size", forms);
  if (digits == 0) {
    throw refusal("would allow no memory at all");
  }
  const long double value = digits / scale;
  if (unit == "%" || (unit.empty() && scale > 1 && value <= 1)) {
    const long double whole = unit.empty() ? scale : scale * 100;
    if (digits > whole) {
      throw refusal("is more than the whole card");
    }
    return fraction_of_total{static_cast<double>(digits) / static_cast<double>(whole)};
  }
  // Nobody means so few bytes: "1" may be the whole card, and "4096" may be MiB.
  if (unit.empty() && value < 1_MiB) {
    throw refusal("is ambiguous without a unit");
  }
  const std::optional<std::size_t> unit_bytes = bytes_per_unit(unit);
  if (!unit_bytes) {
    throw refusal("has an unknown unit");
  }
  const long double bytes = digits * *unit_bytes / scale;
  if (bytes < 1 || bytes > max_request_bytes) {
    throw refusal(bytes < 1 ? "is less than a byte" : "is too large");
  }
  return static_cast<std::size_t>(bytes);
}

}  // namespace detail
VRAMKIT_NAMESPACE_END
