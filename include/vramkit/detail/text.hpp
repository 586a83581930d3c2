#pragma once

#include <vramkit/version.hpp>

#include <unistd.h>

#include <algorithm>
#include <initializer_list>
#include <string>
#include <string_view>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

/// Compiles to far less than a chain of `+`, each step of which has a temporary to destroy.
[[gnu::cold, gnu::noinline]] inline std::string concat(
    std::initializer_list<std::string_view> parts) {
  std::string text;
  for (const std::string_view part : parts) {
    text += part;
  }
  return text;
}

/// A name with control characters in it could break a line, or steer a terminal.
[[gnu::cold]] inline std::string printable(std::string_view name) {
  std::string text{name};
  std::replace_if(
      text.begin(), text.end(), [](unsigned char c) { return c < ' ' || c == 0x7F; }, ' ');
  return text;
}

[[gnu::cold]] inline std::string replace_all(std::string text, std::string_view mark,
                                             const std::string& value) {
  for (std::size_t at = text.find(mark); at != std::string::npos;
       at = text.find(mark, at + value.size())) {
    text.replace(at, mark.size(), value);
  }
  return text;
}

/// Lets processes that share their settings write files of their own.
[[gnu::cold]] inline std::string with_pid(const std::string& path) {
  return replace_all(path, "{pid}", std::to_string(getpid()));
}

}  // namespace detail
VRAMKIT_NAMESPACE_END
