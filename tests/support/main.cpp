#include <support/child.hpp>
#include <support/skipping.hpp>
#include <vramkit/detail/driver/context.hpp>

#include <gmock/gmock.h>

#include <algorithm>
#include <cstdlib>
#include <iostream>
#include <string_view>

namespace {

using vramkit_test::gpu_is_required;
using vramkit_test::skipped_status;

// Asks in a child process, so that the test still meets a driver that has not started.
bool gpu_is_missing() {
  const auto ask = [] {
    try {
      vramkit::detail::resolve_device({});
    } catch (const vramkit::error& error) {
      std::cerr << "skipped: " << error.what() << '\n';
      return skipped_status;
    }
    return EXIT_SUCCESS;
  };
  return vramkit_test::exit_status_of(ask) == skipped_status;
}

}  // namespace

int main(int argc, char** argv) {
  // A plain fork cannot use a driver that the parent has started.
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  testing::InitGoogleMock(&argc, argv);

  const bool needs_gpu =
      std::find(argv, argv + argc, std::string_view{"--needs-gpu"}) != argv + argc;
  if (needs_gpu && !GTEST_FLAG_GET(list_tests) && !gpu_is_required() && gpu_is_missing()) {
    return skipped_status;
  }
  return RUN_ALL_TESTS();
}
