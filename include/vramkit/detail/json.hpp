#pragma once

#include <vramkit/version.hpp>

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

/// The length of the well-formed UTF-8 character that `text` starts with, or 0.
inline std::size_t utf8_length(std::string_view text) {
  const auto byte = [&](std::size_t at) -> unsigned {
    return at < text.size() ? static_cast<unsigned char>(text[at]) : 0;
  };
  if (byte(0) < 0x80) {
    return 1;
  }
  const auto length = static_cast<std::size_t>(__builtin_clz(~(byte(0) << 24U)));
  if (length < 2 || length > 4) {
    return 0;
  }
  unsigned code = byte(0) & (0x7FU >> length);
  for (std::size_t at = 1; at < length; ++at) {
    if ((byte(at) & 0xC0U) != 0x80) {
      return 0;
    }
    code = (code << 6U) | (byte(at) & 0x3FU);
  }
  const bool overlong = code < (length == 2 ? 0x80U : 1U << (5 * length - 4));
  const bool surrogate = code >= 0xD800 && code <= 0xDFFF;
  return overlong || surrogate || code > 0x10FFFF ? 0 : length;
}

/// JSON has no way to hold a byte that is not UTF-8, so such a byte becomes U+FFFD.
inline std::string json_string(std::string_view text) {
  std::string json = "\"";
  while (!text.empty()) {
    const std::size_t length = utf8_length(text);
    const auto first = static_cast<unsigned char>(text.front());
    if (length == 0) {
      json += "\\ufffd";
    } else if (first < ' ') {
      json += first < 16 ? "\\u000" : "\\u001";
      json += "0123456789abcdef"[first % 16];
    } else {
      json += first == '"' || first == '\\' ? "\\" : "";
      json += text.substr(0, length);
    }
    text.remove_prefix(length == 0 ? 1 : length);
  }
  return json + '"';
}

/// Writes an object on one line, in the order in which its members are added.
class json_object {
 public:
  json_object& raw(const char* key, std::string_view json) {
    text_.append(text_.empty() ? "\"" : ",\"").append(key).append("\":").append(json);
    return *this;
  }

  json_object& text(const char* key, std::string_view value) {
    return raw(key, json_string(value));
  }

  template <class Integer>
  json_object& number(const char* key, Integer value) {
    return raw(key, std::to_string(value));
  }

  template <class Integer>
  json_object& number(const char* key, std::optional<Integer> value) {
    return value ? number(key, *value) : raw(key, "null");
  }

  template <class Item, class Write>
  json_object& list(const char* key, const std::vector<Item>& items, Write write) {
    std::string json = "[";
    for (const Item& item : items) {
      json.append(json.size() == 1 ? "" : ",").append(write(item));
    }
    return raw(key, json += ']');
  }

  [[nodiscard]] std::string done() const { return '{' + text_ + '}'; }

 private:
  std::string text_;
};

}  // namespace detail
VRAMKIT_NAMESPACE_END
