#pragma once

#include <vramkit/version.hpp>

#include <type_traits>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

/// Always `void`. A class with a `Lazy` parameter is a template only so that files that never use
/// it do not compile it, and naming `void` outright would compile its members all the same.
template <class T>
using lazy = std::void_t<T>;

}  // namespace detail
VRAMKIT_NAMESPACE_END
