#pragma once

#include <vramkit/detail/bytes.hpp>
#include <vramkit/types/out_of_memory.hpp>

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

inline std::string describe_shortage(const std::string& pool_name, int device,
                                     const memory_shortage& shortage) {
  return "out of memory: " + (pool_name.empty() ? "the pool" : "pool \"" + pool_name + "\"") +
         " on device " + std::to_string(device) + " was asked for " +
         format_bytes(shortage.requested_bytes) + ", which would pass " +
         describe_bound(shortage.bound) + ". In use " + format_bytes(shortage.in_use_bytes) +
         ", held " + format_bytes(shortage.held_bytes) + ", largest free block " +
         format_bytes(shortage.largest_free_block_bytes) + ", limit " +
         (shortage.limit_bytes ? format_bytes(*shortage.limit_bytes) : "none") +
         ", free on the device " + format_bytes(shortage.device_free_bytes) + ". " +
         advice_for(shortage) + ".";
}

}  // namespace detail
VRAMKIT_NAMESPACE_END
