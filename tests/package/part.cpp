// Built once for each kind of the library.
#include "part.hpp"

#include <vramkit/vramkit.hpp>

#include <cstddef>
#include <iostream>
#include <stdexcept>

namespace {

std::size_t allocate_and_count() {
  try {
    static const vramkit::stream stream;
    static const vramkit::device_buffer<char> buffer(part_bytes, stream);
    const std::size_t in_use = vramkit::default_pool().stats().in_use_bytes;
    if (vramkit::report().pools.at(0).stats.in_use_bytes != in_use) {
      throw std::logic_error{"the ledger does not have the default pool"};
    }
    return in_use;
  } catch (const vramkit::error& error) {
    if (error.cause() != vramkit::error_cause::no_driver &&
        error.cause() != vramkit::error_cause::no_device) {
      throw;
    }
    std::cout << error.what() << '\n';
    return 0;
  }
}

}  // namespace

#ifdef VRAMKIT_COMPILED
std::size_t compiled_part() { return allocate_and_count(); }
#else
std::size_t header_only_part() { return allocate_and_count(); }
#endif
