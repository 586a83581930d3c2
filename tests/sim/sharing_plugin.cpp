#include <vramkit/process_limit.hpp>

#include <cstddef>

extern "C" [[gnu::visibility("default")]] void plugin_set_limit(std::size_t bytes) {
  vramkit::set_process_limit(bytes);
}
