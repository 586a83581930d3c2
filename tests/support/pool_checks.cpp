#include <support/pool_checks.hpp>
#include <support/pool_inspector.hpp>

namespace vramkit_test {

void validate(const vramkit::pool& pool) { pool_inspector::core(pool).validate(); }

std::size_t unmarked_bytes(const vramkit::pool& pool) {
  return pool_inspector::core(pool).unmarked_bytes();
}

}  // namespace vramkit_test
