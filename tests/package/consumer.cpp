// Checks that the target joins a program's state with a plug-in's, and that the program runs with
// or without a driver.
#include <vramkit/vramkit.hpp>

#include <dlfcn.h>

#include <cstdlib>
#include <iostream>

namespace {

bool shares_state_with(const char* plugin_path) {
  void* plugin = dlopen(plugin_path, RTLD_NOW | RTLD_LOCAL);
  void* symbol = plugin == nullptr ? nullptr : dlsym(plugin, "registry_of_plugin");
  if (symbol == nullptr) {
    std::cerr << dlerror() << '\n';  // NOLINT(concurrency-mt-unsafe): one thread
    return false;
  }
  return reinterpret_cast<const void* (*)()>(symbol)() == &vramkit::detail::the_process_registry();
}

bool allocates_or_names_what_is_missing() {
  try {
    const vramkit::stream stream;
    const vramkit::device_buffer<char> buffer(1000, stream);
    return vramkit::default_pool().stats().in_use_bytes == buffer.size();
  } catch (const vramkit::error& error) {
    std::cout << error.what() << '\n';
    return error.cause() == vramkit::error_cause::no_driver ||
           error.cause() == vramkit::error_cause::no_device;
  }
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2 || !shares_state_with(argv[1])) {
    std::cerr << "the program and its plug-in do not share one ledger\n";
    return EXIT_FAILURE;
  }
  if (!allocates_or_names_what_is_missing()) {
    std::cerr << "the allocation went wrong\n";
    return EXIT_FAILURE;
  }
  return EXIT_SUCCESS;
}
