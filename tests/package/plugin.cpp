#include <vramkit/detail/process_wide.hpp>

extern "C" [[gnu::visibility("default")]] const void* registry_of_plugin() {
  return &vramkit::detail::the_process_registry();
}
