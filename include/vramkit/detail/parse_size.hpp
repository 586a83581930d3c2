#pragma once

#include <vramkit/detail/bytes.hpp>
#include <vramkit/types/memory_limit.hpp>

#include <algorithm>
#include <array>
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
  return std::invalid_argument{"vramkit: " + std::string{setting} + " is \"" + std::string{text} +
                               "\", which " + reason + ". Give " + valid_forms};
}

/// `digits / scale`, kept apart so that "1.1GB" comes out exact.
struct decimal_number {
  long double digits = 0;
  long double scale = 1;
};

/// Digits with at most one decimal point or comma. The locale plays no part.
[[gnu::cold]] inline std::optional<decimal_number> parse_decimal(std::string_view text) {
  constexpr std::size_t max_length = 64;
  if (text.size() > max_length || text.find_first_of("0123456789") == std::string_view::npos) {
    return {};
  }
  decimal_number number;
  bool after_point = false;
  for (const char c : text) {
    if (c >= '0' && c <= '9') {
      number.digits = number.digits * 10 + (c - '0');
      number.scale *= after_point ? 10 : 1;
    } else if (after_point) {
      return {};
    } else {
      after_point = true;
    }
  }
  return number;
}

/// A number and its unit, as a person types them.
struct quantity {
  std::optional<decimal_number> number;
  std::string_view unit;
  bool negative = false;
  /// As in "1,500".
  bool ambiguous_comma = false;
};

[[gnu::cold]] inline quantity split_quantity(std::string_view text) {
  const std::string_view trimmed = trim_spaces(text);
  const std::string_view numeral = trimmed.substr(0, trimmed.find_first_not_of("0123456789.,"));
  const std::optional<decimal_number> number = parse_decimal(numeral);
  return {number, trim_spaces(trimmed.substr(numeral.size())), trimmed.substr(0, 1) == "-",
          number && numeral.find(',') != std::string_view::npos && number->scale == 1000 &&
              number->digits >= 1000};
}

/// G, Gi and GiB are binary; GB is decimal.
[[gnu::cold]] inline std::optional<std::size_t> bytes_per_unit(std::string_view text) {
  const std::string unit = lower_case(text);
  if (unit.empty() || unit == "b" || unit == "bytes") {
    return 1;
  }
  std::size_t binary = 1;
  std::size_t decimal = 1;
  for (const std::string prefix : std::array{"k", "m", "g", "t"}) {
    binary *= 1024;
    decimal *= 1000;
    if (unit == prefix || unit == prefix + "i" || unit == prefix + "ib") {
      return binary;
    }
    if (unit == prefix + "b") {
      return decimal;
    }
  }
  return {};
}

/// A size or a share of the card, as a person types it. Throws `std::invalid_argument`, naming
/// `setting`, for text that is wrong or could mean two things.
[[gnu::cold]] inline memory_limit parse_size(std::string_view text, std::string_view setting) {
  const auto refusal = [&](const char* reason) {
    return bad_setting(setting, text, reason,
                       "a size (4GiB, 1.5G, 4096MiB, 4GB, 4294967296) or a share of the card "
                       "(33%, 0.333)");
  };
  const auto [number, unit, negative, ambiguous_comma] = split_quantity(text);
  if (!number) {
    throw refusal(negative ? "is negative" : "is not a size");
  }
  if (number->digits == 0) {
    throw refusal("would allow no memory at all");
  }
  const long double value = number->digits / number->scale;
  if (ambiguous_comma) {
    throw refusal("is ambiguous: its comma could mark decimals or thousands");
  }

  if (unit == "%" || (unit.empty() && number->scale > 1 && value <= 1)) {
    const long double whole = unit.empty() ? number->scale : number->scale * 100;
    if (number->digits > whole) {
      throw refusal("is more than the whole card");
    }
    return fraction_of_total{static_cast<double>(number->digits) / static_cast<double>(whole)};
  }
  // Nobody means so few bytes: "1" may be the whole card, and "4096" may be MiB.
  if (unit.empty() && value < 1_MiB) {
    throw refusal("is ambiguous without a unit");
  }
  const std::optional<std::size_t> unit_bytes = bytes_per_unit(unit);
  if (!unit_bytes) {
    throw refusal("has an unknown unit");
  }
  const long double bytes = number->digits * *unit_bytes / number->scale;
  if (bytes < 1 || bytes > max_request_bytes) {
    throw refusal(bytes < 1 ? "is less than a byte" : "is too large");
  }
  return static_cast<std::size_t>(bytes);
}

}  // namespace detail
VRAMKIT_NAMESPACE_END
