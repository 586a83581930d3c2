#pragma once

#include <vramkit/version.hpp>

#include <unistd.h>

#include <algorithm>
#include <string>
#include <string_view>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

/// A name with control characters in it could break a line, or steer a terminal.
[[gnu::cold]] inline std::string printable(std::string text) {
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
