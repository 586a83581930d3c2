#pragma once

#define VRAMKIT_VERSION_MAJOR 0
#define VRAMKIT_VERSION_MINOR 1
#define VRAMKIT_VERSION_PATCH 0

// Raise both numbers whenever a type's layout changes, so that two versions of the headers in one
// process keep apart. CMakeLists.txt reads the symbol's name from here.
#define VRAMKIT_ABI_NAMESPACE abi1
#define VRAMKIT_PROCESS_SYMBOL vramkit_process_abi1

#define VRAMKIT_NAMESPACE_BEGIN \
  namespace vramkit {           \
  inline namespace VRAMKIT_ABI_NAMESPACE {
#define VRAMKIT_NAMESPACE_END \
  }                           \
  }
