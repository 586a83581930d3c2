#pragma once

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cstddef>
#include <string>

namespace vramkit_tools {

/// A user's name for display: valid UTF-8, short, and with no character that a terminal would act
/// on or that XML forbids.
inline std::string label(const std::string& name) {
  using nlohmann::json;
  constexpr std::size_t most_characters = 48;
  const auto valid = json::parse(json(name).dump(-1, ' ', false, json::error_handler_t::replace))
                         .get<std::string>();
  const auto starts_character = [](char c) {
    return (static_cast<unsigned char>(c) & 0xC0U) != 0x80U;
  };
  std::string shown;
  auto next = valid.begin();
  for (std::size_t count = 0; next != valid.end() && count < most_characters; ++count) {
    const auto end = std::find_if(next + 1, valid.end(), starts_character);
    const std::string character{next, end};
    const bool is_control = character < " " || (character >= "\x7F" && character < "\u00A0");
    shown += is_control || character == "\uFFFE" || character == "\uFFFF" ? " " : character;
    next = end;
  }
  return next == valid.end() ? shown : shown + "...";
}

}  // namespace vramkit_tools
