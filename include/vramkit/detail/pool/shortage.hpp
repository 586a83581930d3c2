#pragma once

#include <vramkit/detail/pool/availability.hpp>
#include <vramkit/types/out_of_memory.hpp>

#include <algorithm>
#include <string>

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
  if (shortage.fragmented) {
    return "There is enough free space, but it is scattered between live blocks that pin their "
           "pages: free or reallocate the long-lived ones, or ask for smaller pieces";
  }
  switch (shortage.bound) {
    case memory_bound::pool_limit:
      return "Free some blocks, ask for less, or raise pool_options::limit";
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

inline std::string describe_shortage(const pool_core& core, const memory_shortage& shortage) {
  const auto describe_tag = [](const tag_usage& tag) {
    return tag.in_use_bytes > 0 ? '"' + tag.name + "\" " + format_bytes(tag.in_use_bytes) : "";
  };
  const auto describe_process = [](const process_memory& other) {
    return "pid " + std::to_string(other.pid) + " " + format_bytes(other.bytes.value_or(0));
  };
  return "out of memory: " + (core.name.empty() ? "the pool" : "pool \"" + core.name + "\"") +
         " on device " + std::to_string(core.ledger->device()) + " was asked for " +
         format_bytes(shortage.requested_bytes) + ", which would pass " +
         describe_bound(shortage.bound) + ". In use " + format_bytes(shortage.in_use_bytes) +
         ", held " + format_bytes(shortage.held_bytes) + ", largest free block " +
         format_bytes(shortage.largest_free_block_bytes) + ", limit " +
         (shortage.limit_bytes ? format_bytes(*shortage.limit_bytes) : "none") +
         ", free on the device " + format_bytes(shortage.device_free_bytes) + ". " +
         name_the_largest("Largest tags: ", core.watchers.tags().list(), describe_tag) +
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
                        usage.placed_bytes + bytes <= shortage.held_bytes + core.room_bytes();
  shortage.largest_free_block_bytes = survey_free_space(core).largest_run_bytes;
  shortage.limit_bytes =
      bound == memory_bound::process_limit ? core.ledger->process_limit() : core.budget.limit();
  shortage.device_free_bytes = device_ledger::free_bytes();
  throw out_of_memory{shortage, describe_shortage(core, shortage)};
}

}  // namespace detail
VRAMKIT_NAMESPACE_END
