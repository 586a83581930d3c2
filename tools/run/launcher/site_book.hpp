#pragma once

#include "run/journal.hpp"
#include "run/launcher/elf_file.hpp"

#include <vramkit/detail/text.hpp>

#include <cxxabi.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace vramkit_run {

inline bool starts_with(std::string_view text, std::string_view start) {
  return text.substr(0, start.size()) == start;
}

/// Who asked for memory: a library, the program, or one of those below.
using owner_id = std::size_t;
inline constexpr owner_id idle_owner = 0;
inline constexpr owner_id no_owner = 1;

/// The call stacks of all the command's processes, each once, with their owners.
class site_book {
 public:
  site_book() {
    owner_named("rounding and idle pages");
    sites_.resize(first_stack_site);
    sites_[unknown_site].owner = owner_named("no known caller");
    sites_[context_site].owner = owner_named("the CUDA context");
    sites_[small_blocks_site].owner = owner_named("pools' blocks under 1 MiB");
  }

  /// `text` is that of a note of the type `site`.
  site_id add(std::string_view text) {
    const auto [known, is_new] = numbers_.emplace(text, static_cast<site_id>(sites_.size()));
    if (is_new) {
      site& made = sites_.emplace_back();
      while (!text.empty()) {
        frame next;
        next.file = take_field(text);
        const std::string_view offset = take_field(text);
        std::from_chars(offset.data(), offset.data() + offset.size(), next.offset);
        if (!made.frames.empty() || !is_cuda(file_name(next.file))) {
          made.frames.push_back(std::move(next));
        }
      }
      made.owner = made.frames.empty() ? no_owner : owner_named(owner_of(made.frames.front().file));
    }
    return known->second;
  }

  [[nodiscard]] owner_id owner(site_id number) const { return sites_.at(number).owner; }
  [[nodiscard]] const std::string& owner_name(owner_id number) const { return owners_.at(number); }

  /// Reads as "make_table, from main". Opens each file once.
  [[nodiscard]] std::map<site_id, std::string> names_of(const std::set<site_id>& wanted) const {
    symbol_table symbols;
    for (const site_id number : wanted) {
      for (const frame& next : sites_.at(number).frames) {
        symbols[next.file][next.offset];
      }
    }
    for (auto& [file, addresses] : symbols) {
      elf_file{file.substr(is_program(file) ? 1 : 0)}.name_functions(addresses);
    }
    std::map<site_id, std::string> names;
    for (const site_id number : wanted) {
      const site& next = sites_.at(number);
      names[number] = next.frames.empty() ? owner_name(next.owner) : name_of(next, symbols);
    }
    return names;
  }

 private:
  struct frame {
    std::string file;
    std::uint64_t offset = 0;
  };
  struct site {
    std::vector<frame> frames;
    owner_id owner = no_owner;
  };
  using symbol_table = std::map<std::string, std::map<std::uint64_t, std::string>>;

  static std::string_view take_field(std::string_view& text) {
    const std::string_view field = text.substr(0, text.find('\0'));
    text.remove_prefix(std::min(field.size() + 1, text.size()));
    return field;
  }

  static bool is_program(std::string_view file) { return starts_with(file, "*"); }
  static std::string file_name(const std::string& file) {
    return std::filesystem::path{file}.filename();
  }
  static bool is_cuda(std::string_view name) {
    return starts_with(name, "libcuda.so") || starts_with(name, "libcudart");
  }

  static std::string owner_of(const std::string& file) {
    constexpr std::array<std::pair<const char*, const char*>, 12> libraries{{
        {"libcublas", "cuBLAS"},
        {"libcudnn", "cuDNN"},
        {"libnccl", "NCCL"},
        {"libcufft", "cuFFT"},
        {"libcusolver", "cuSOLVER"},
        {"libcusparse", "cuSPARSE"},
        {"libcurand", "cuRAND"},
        {"libc10", "PyTorch"},
        {"libtorch", "PyTorch"},
        {"libtensorflow", "TensorFlow"},
        {"xla_cuda_plugin", "JAX"},
        {"libvramkit_c", "vramkit"},
    }};
    std::string name = file_name(file);
    for (const auto& [start, library] : libraries) {
      if (starts_with(name, start)) {
        return library;
      }
    }
    if (is_program(file)) {
      return "the program " + name;
    }
    return file.find("/cupy") != std::string::npos ? "CuPy" : name;
  }

  owner_id owner_named(const std::string& name) {
    const auto found = std::find(owners_.begin(), owners_.end(), name);
    if (found != owners_.end()) {
      return static_cast<owner_id>(found - owners_.begin());
    }
    owners_.push_back(name);
    return owners_.size() - 1;
  }

  /// Without its result, its parameters and any template's arguments.
  static std::string short_name(const std::string& symbol) {
    const std::unique_ptr<char, void (*)(void*)> readable{
        abi::__cxa_demangle(symbol.c_str(), nullptr, nullptr, nullptr), std::free};
    if (!readable || !starts_with(symbol, "_Z")) {
      return symbol;
    }
    std::string name;
    int depth = 0;
    for (const char c : std::string_view{readable.get()}) {
      depth += c == '<' || c == '(' || c == '[' || c == '{' ? 1 : 0;
      name.append(depth == 0 ? 1 : 0, c);
      depth -= depth > 0 && (c == '>' || c == ')' || c == ']' || c == '}') ? 1 : 0;
    }
    name = vramkit::detail::replace_all(name, " const", "");
    while (name.find("::::") != std::string::npos) {  // where a scope had no name but its brackets
      name = vramkit::detail::replace_all(name, "::::", "::");
    }
    name.erase(name.find_last_not_of(' ') + 1);
    if (const std::size_t space = name.find(' ');
        name.rfind("operator", space) == std::string::npos) {
      name.erase(0, name.rfind(' ', name.find("operator")) + 1);
    }
    return name.erase(0, name.find_first_not_of(':'));
  }

  /// What allocates on others' behalf says nothing of what the memory is for.
  static bool is_go_between(std::string_view name) {
    constexpr std::array starts{"cudart::",      "libcudart", "__cuda", "__device_stub",
                                "thrust::",      "cub::",     "std::",  "__gnu_cxx",
                                "vramkit::",     "rmm::",     "c10::",  "at::detail::empty",
                                "at::create_out"};
    return std::any_of(starts.begin(), starts.end(),
                       [&](const char* start) { return starts_with(name, start); });
  }

  static bool is_runtime_call(std::string_view name) {
    return name.size() > 4 && starts_with(name, "cuda") && name[4] >= 'A' && name[4] <= 'Z';
  }

  static std::string name_of(const site& stack, const symbol_table& symbols) {
    std::vector<std::string> callers;
    for (const frame& next : stack.frames) {
      const std::string name = short_name(symbols.at(next.file).at(next.offset));
      if (is_runtime_call(name)) {
        callers.clear();  // they were the insides of a runtime that is linked statically
      } else if (!name.empty() && !is_go_between(name) && !starts_with(name, "__libc_start") &&
                 name != "_start" && (callers.empty() || name != callers.back())) {
        callers.push_back(name);
      }
    }
    if (callers.empty()) {
      std::array<char, 16> digits{};
      const frame& first = stack.frames.front();
      char* end = std::to_chars(digits.begin(), digits.end(), first.offset, 16).ptr;
      return file_name(first.file) + "+0x" + std::string{digits.data(), end};
    }
    return callers.size() == 1 ? callers[0] : callers[0] + ", from " + callers[1];
  }

  std::vector<site> sites_;
  std::map<std::string, site_id, std::less<>> numbers_;
  std::vector<std::string> owners_;
};

}  // namespace vramkit_run
