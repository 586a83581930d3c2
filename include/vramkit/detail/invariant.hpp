#pragma once

#include <vramkit/version.hpp>

#include <cstdio>
#include <cstdlib>

// Off in optimised code even without NDEBUG, which `nvcc -O3` does not define. An assertion keeps
// no state, so files that differ in this can share a program.
#ifndef VRAMKIT_ASSERTIONS
#if defined(NDEBUG) || defined(__OPTIMIZE__)
#define VRAMKIT_ASSERTIONS 0
#else
#define VRAMKIT_ASSERTIONS 1
#endif
#endif

/// For the library's own mistakes, in host code. A user's mistake throws.
#if VRAMKIT_ASSERTIONS
#define VRAMKIT_ASSERT(holds, rule) ::vramkit::detail::require_invariant(holds, rule)
#else
#define VRAMKIT_ASSERT(holds, rule) static_cast<void>(sizeof(decltype(holds)))
#endif

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

/// The base of what others point to, or what has an effect at its end: it is never copied or moved.
struct immovable {
  immovable() = default;
  immovable(const immovable&) = delete;
  immovable& operator=(const immovable&) = delete;
};

/// Checks in every build, as the `validate` functions do.
inline void require_invariant(bool holds, const char* rule) noexcept {
  if (!holds) {
    static_cast<void>(std::fprintf(stderr, "vramkit: a bug has broken this rule: %s\n", rule));
    std::abort();
  }
}

}  // namespace detail
VRAMKIT_NAMESPACE_END
