#pragma once

#include <vramkit/detail/driver/cuda_api.hpp>

#include <cuda.h>
#include <dlfcn.h>

#include <stdexcept>
#include <string>

/// A function of whichever driver the library loads, real or simulated, by its exact symbol:
/// `VRAMKIT_DRIVER(cuMemAlloc_v2)(&address, bytes)`. A name that cuda.h turns into another, as it
/// does `cuMemAlloc`, does not compile, since the old symbol has a different signature.
#define VRAMKIT_DRIVER(symbol)                                                             \
  (::vramkit_test::driver_function<decltype(&::symbol),                                    \
                                   sizeof(#symbol) == sizeof(VRAMKIT_TEST_QUOTE(symbol))>( \
      #symbol))
#define VRAMKIT_TEST_QUOTE(text) #text

namespace vramkit_test {

template <class Function, bool NameIsExact>
Function driver_function(const char* symbol) {
  static_assert(NameIsExact, "cuda.h renames this function: write its suffix, such as _v2");
  static void* const library = [] {
    vramkit::detail::cuda();
    return dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  }();
  void* address = dlsym(library, symbol);
  if (address == nullptr) {
    throw std::runtime_error{std::string{"the loaded driver has no "} + symbol};
  }
  return reinterpret_cast<Function>(address);
}

}  // namespace vramkit_test
