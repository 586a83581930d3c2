#pragma once

// Compiled once, so that a test need not read the pool's core.

#include <vramkit/pool.hpp>

#include <cstddef>

namespace vramkit_test {

/// Aborts, naming the rule, unless the whole pool is consistent.
void validate(const vramkit::pool& pool);

/// What is freed, and comes back only with a wait for the whole context.
std::size_t unmarked_bytes(const vramkit::pool& pool);

}  // namespace vramkit_test
