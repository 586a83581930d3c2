#pragma once

#include <vramkit/detail/module_pin.hpp>
#include <vramkit/detail/report/ledgers.hpp>
#include <vramkit/detail/text.hpp>

#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <string>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

inline void print_leaks(const account& source, int device) {
  const pool_stats stats = source.stats();
  if (stats.in_use_bytes == 0) {
    return;
  }
  static_cast<void>(std::fprintf(stderr,
                                 "vramkit: leaked at exit from \"%s\" on device %d: %zu bytes\n",
                                 source.name().empty() ? "pool" : printable(source.name()).c_str(),
                                 device, stats.in_use_bytes));
  std::size_t untagged = stats.in_use_bytes;
  for (const tag_usage& tag : source.tags()) {
    if (tag.in_use_bytes > 0) {
      untagged = subtract_or_zero(untagged, tag.in_use_bytes);
      static_cast<void>(std::fprintf(stderr, "  \"%s\": %zu bytes\n", printable(tag.name).c_str(),
                                     tag.in_use_bytes));
    }
  }
  if (untagged > 0) {
    static_cast<void>(std::fprintf(stderr, "  no tag: %zu bytes\n", untagged));
  }
}

struct leak_lister {
  static constexpr const char* process_key = "leak_lister";
  /// The process that lists them, which its forked children must not.
  std::atomic<pid_t> process{0};
};

[[gnu::cold]] inline void list_leaks(int /*status*/, void* /*unused*/) noexcept {
  try {
    if (process_wide<leak_lister>().process == getpid()) {
      for (const device_ledger* ledger : used_ledgers()) {
        for (const auto& source : ledger->accounts()) {
          print_leaks(*source, ledger->device());
        }
      }
    }
  } catch (const std::exception& failure) {
    static_cast<void>(std::fprintf(stderr, "%s, so leaks are not listed\n", failure.what()));
  }
}

[[gnu::visibility("hidden")]] inline void (*after_destructors)(int, void*) = nullptr;

/// A handler that was added earlier would come before the destructors of older globals, which may
/// hold buffers. One that is added while the modules are being finalised comes after them all.
[[gnu::destructor, gnu::visibility("hidden")]] inline void run_after_destructors() {
  if (auto* const call = after_destructors) {
    after_destructors = nullptr;
    on_exit(call, nullptr);
  }
}

inline void list_leaks_at_exit() {
  if (process_wide<leak_lister>().process.exchange(getpid()) == 0) {
    pin_this_module();
    after_destructors = list_leaks;
  }
}

}  // namespace detail
VRAMKIT_NAMESPACE_END
