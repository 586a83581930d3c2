#pragma once

#include <vramkit/version.hpp>

#include <atomic>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>

// The one symbol through which every executable and shared library in the process finds the same
// objects. The CMake target exports it from executables, for the plug-ins that they load.
extern "C" {
[[gnu::visibility("default")]] inline std::atomic<void*> VRAMKIT_PROCESS_SYMBOL{nullptr};
}

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

/// Owns the process-wide objects, by key, under its own lock.
struct process_registry {
  /// In a child of a process that had started CUDA, where any lock may be held for good.
  bool forked = false;
  std::recursive_mutex mutex;
  std::map<std::string, void*> objects;
};

inline process_registry& the_process_registry() {
  void* known = VRAMKIT_PROCESS_SYMBOL.load();
  if (known == nullptr) {
    auto* made = new process_registry;
    if (VRAMKIT_PROCESS_SYMBOL.compare_exchange_strong(known, made)) {
      return *made;
    }
    delete made;
  }
  return *static_cast<process_registry*>(known);
}

/// The process's one `T`, known by `T::process_key`. It is never destroyed, so destructors of
/// globals and thread-locals may use it.
template <class T>
T& process_wide() {
  static T* const object = [] {
    process_registry& registry = the_process_registry();
    const std::lock_guard lock{registry.mutex};
    void*& slot = registry.objects[T::process_key];
    if (slot == nullptr) {
      slot = new T();
    }
    return static_cast<T*>(slot);
  }();
  return *object;
}

struct thread_counter {
  static constexpr const char* process_key = "thread_counter";
  std::atomic<std::uint64_t> last{0};
};

/// Not zero, and unlike `std::thread::id` never given to a later thread.
inline std::uint64_t thread_serial() {
  thread_local std::uint64_t serial = 0;
  if (serial == 0) {
    serial = ++process_wide<thread_counter>().last;
  }
  return serial;
}

}  // namespace detail
VRAMKIT_NAMESPACE_END
