#pragma once

#include <vramkit/types/error.hpp>

#include <cstdlib>
#include <exception>
#include <iostream>

/// Turns an example's outcome into an exit status, which is 77 where there is no GPU.
inline int run_example(void (*example)()) {
  constexpr int no_gpu_status = 77;
  try {
    example();
    return EXIT_SUCCESS;
  } catch (const vramkit::error& error) {
    std::cerr << error.what() << '\n';
    const bool no_gpu = error.cause() == vramkit::error_cause::no_driver ||
                        error.cause() == vramkit::error_cause::no_device;
    return no_gpu ? no_gpu_status : EXIT_FAILURE;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return EXIT_FAILURE;
  }
}
