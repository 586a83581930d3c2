#pragma once

#include <vramkit/detail/pool/pool_core.hpp>
#include <vramkit/pool.hpp>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

struct pool_inspector {
  static pool_core& core(const pool& handle) { return *pool_access::core(handle); }
  static arena_set& arenas(const pool& handle) { return core(handle).memory_.arenas(); }
};

}  // namespace detail
VRAMKIT_NAMESPACE_END

namespace vramkit_test {
using vramkit::detail::pool_inspector;
}  // namespace vramkit_test
