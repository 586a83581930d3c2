#pragma once

#include <vramkit/detail/pool/availability.hpp>
#include <vramkit/detail/text.hpp>
#include <vramkit/types/out_of_memory.hpp>

#include <algorithm>
#include <string>
#include <vector>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

inline const char* describe_bound(memory_bound bound) noexcept {
  switch (bound) {
    case memory_bound::pool_limit:
      return "the pool's limit";
    case memory_bound::process_limit:
      return "the process's limit";
    case memory_bound::device_memory:
      return "the device's free memory";
    case memory_bound::address_space:
      break;
  }
  return "the address space that the driver grants";
}

inline const char* advice_for(const memory_shortage& shortage) noexcept {
  if (shortage.limit_bytes && *shortage.limit_bytes < 2_MiB) {
    return "Raise the limit: memory comes in pages of 2 MiB";
  }
  if (shortage.fragmented) {
    return "There is enough free space, but it is scattered between live blocks that pin their "
           "pages: free or reallocate the long-lived ones, or ask for smaller pieces";
  }
  switch (shortage.bound) {
    case memory_bound::pool_limit:
      return "Free some blocks, ask for less, or raise the pool's limit";
    case memory_bound::process_limit:
      return "Free some blocks, ask for less, or raise the limit; vramkit::report() shows what "
             "else counts against it";
    case memory_bound::device_memory:
      return "Free some blocks or ask for less; vramkit::report() shows what else this process "
             "holds, and nvidia-smi who else is on the card";
    case memory_bound::address_space:
      break;
  }
  return "Raise the limit on virtual memory (ulimit -v), or use pool_backend::segments";
}

/// The first few of `items` that `describe` has words for, as a sentence.
template <class Items, class Describe>
std::string name_the_largest(const char* opening, const Items& items, const Describe& describe) {
  std::string sentence;
  for (std::size_t i = 0; i < std::min<std::size_t>(items.size(), 3); ++i) {
    if (const std::string words = describe(items[i]); !words.empty()) {
      sentence += (sentence.empty() ? opening : ", ") + words;
    }
  }
  return sentence.empty() ? sentence : sentence + ". ";
}

inline bool is_the_pools_own(memory_bound bound) noexcept {
  return bound == memory_bound::pool_limit || bound == memory_bound::address_space;
}

/// The tags of the pools that count against the bound, added up by name, largest first.
inline std::vector<tag_usage> tags_against(const pool_core& core, memory_bound bound) {
  tag_book sum;
  for (const auto& pool : core.ledger->accounts()) {
    if (is_the_pools_own(bound) && pool->limit_owner() != core.self) {
      continue;
    }
    for (const tag_usage& tag : pool->tags()) {
      const tag_name& name = process_wide<tag_names>().intern(tag.name);
      sum.open(name);
      sum.add(name.id, tag.in_use_bytes);
    }
  }
  return sum.list();
}

inline std::string describe_shortage(const pool_core& core, const memory_shortage& shortage) {
  const auto describe_tag = [](const tag_usage& tag) {
    return tag.in_use_bytes > 0 ? '"' + printable(tag.name) + "\" " + format_bytes(tag.in_use_bytes)
                                : "";
  };
  const auto describe_process = [](const process_memory& other) {
    return "pid " + std::to_string(other.pid) + " " + format_bytes(other.bytes.value_or(0));
  };
  const std::size_t in_graphs = core.held.graph_bytes();
  const std::size_t beside =
      subtract_or_zero(core.budget.held_bytes() + core.budget.guest_bytes(), shortage.held_bytes);
  return "out of memory: " +
         (core.name.empty() ? "the pool" : "pool \"" + printable(core.name) + "\"") +
         " on device " + std::to_string(core.ledger->device()) + " was asked for " +
         format_bytes(shortage.requested_bytes) + ", which would pass " +
         describe_bound(shortage.bound) + ". In use " + format_bytes(shortage.in_use_bytes) +
         ", held " + format_bytes(shortage.held_bytes) + ", largest free block " +
         format_bytes(shortage.largest_free_block_bytes) + ", limit " +
         (shortage.limit_bytes ? format_bytes(*shortage.limit_bytes) : "none") +
         ", free on the device " + format_bytes(shortage.device_free_bytes) + ". " +
         (is_the_pools_own(shortage.bound)
              ? ""
              : "The process holds " + format_bytes(core.ledger->row_bytes()) + ". ") +
         (beside == 0 ? ""
                      : "The pool's growable buffers and kernel allocators hold another " +
                            format_bytes(beside) + ". ") +
         (in_graphs == 0
              ? ""
              : "Graphs that still exist keep " + format_bytes(in_graphs) + " of freed blocks. ") +
         name_the_largest("Largest tags: ", tags_against(core, shortage.bound), describe_tag) +
         name_the_largest("Also on the card: ", core.ledger->neighbours(), describe_process) +
         advice_for(shortage) + ".";
}

/// Needs a `pool_scope`, and no arena locked.
[[noreturn]] inline void refuse(const pool_core& core, std::size_t bytes, memory_bound bound) {
  const arena_usage usage = core.usage();
  memory_shortage shortage;
  shortage.bound = bound;
  shortage.requested_bytes = bytes;
  shortage.in_use_bytes = usage.requested_bytes;
  shortage.held_bytes = core.budget.held_bytes();
  shortage.fragmented = bound != memory_bound::address_space &&
                        usage.placed_bytes + core.held.graph_bytes() + bytes <=
                            shortage.held_bytes + core.room_bytes();
  shortage.largest_free_block_bytes = survey_free_space(core).largest_run_bytes;
  shortage.limit_bytes =
      bound == memory_bound::process_limit ? core.ledger->process_limit() : core.budget.limit();
  shortage.device_free_bytes = device_ledger::free_bytes();
  throw out_of_memory{shortage, describe_shortage(core, shortage)};
}

}  // namespace detail
VRAMKIT_NAMESPACE_END
