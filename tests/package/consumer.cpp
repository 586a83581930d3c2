// Usage: consumer PARTS [PLUGIN...]
// Checks that the parts in this program and in the plug-ins, PARTS in all, share one default pool
// and one ledger. Exits with 77 if the library says that there is no GPU.
#include "part.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <iostream>
#include <string>
#include <vector>

int main(int argc, char** argv) {
  using part = std::size_t (*)();
  std::vector<part> parts{header_only_part, compiled_part};
  for (int i = 2; i < argc; ++i) {
    void* plugin = dlopen(argv[i], RTLD_NOW | RTLD_LOCAL);
    if (plugin == nullptr) {
      std::cerr << dlerror() << '\n';  // NOLINT(concurrency-mt-unsafe): one thread
      return EXIT_FAILURE;
    }
    for (const char* name : {"header_only_part", "compiled_part"}) {
      parts.push_back(reinterpret_cast<part>(dlsym(plugin, name)));
    }
  }
  parts.erase(std::remove(parts.begin(), parts.end(), nullptr), parts.end());
  if (argc < 2 || parts.size() != std::stoul(argv[1])) {
    std::cerr << "found " << parts.size() << " parts\n";
    return EXIT_FAILURE;
  }

  std::size_t expected = 0;
  for (const part each : parts) {
    const std::size_t in_use = each();
    if (in_use == 0) {
      return 77;
    }
    expected += part_bytes;
    if (in_use != expected) {
      std::cerr << "a part sees " << in_use << " of the process's " << expected << " bytes\n";
      return EXIT_FAILURE;
    }
  }
  return EXIT_SUCCESS;
}
