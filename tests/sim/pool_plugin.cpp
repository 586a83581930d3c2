#include <vramkit/pool.hpp>

#include <cstddef>

extern "C" {

[[gnu::visibility("default")]] void* plugin_allocate(std::size_t bytes) {
  return vramkit::default_pool().allocate(CU_STREAM_LEGACY, bytes);
}

[[gnu::visibility("default")]] void plugin_deallocate(void* block, std::size_t bytes) {
  vramkit::default_pool().deallocate(CU_STREAM_LEGACY, block, bytes);
}
}
