# GoogleTest and Google Benchmark come from the system. A plain configure stays offline and leaves
# out what needs a missing one; with VRAMKIT_FETCH_MISSING it is downloaded at a pinned version.
include(FetchContent)

option(VRAMKIT_FETCH_MISSING "Download GoogleTest and Google Benchmark if they are missing" OFF)

function(vramkit_find_or_fetch package target repository tag)
  find_package(${package} CONFIG QUIET GLOBAL)
  if(TARGET ${target})
    return()
  endif()
  string(TOUPPER ${repository} upper)
  if(NOT VRAMKIT_FETCH_MISSING AND NOT FETCHCONTENT_SOURCE_DIR_${upper})
    message(STATUS "vramkit: no ${target}, so what needs it is not built. "
                   "Install it, or set VRAMKIT_FETCH_MISSING=ON")
    return()
  endif()
  set(INSTALL_GTEST OFF)
  set(BENCHMARK_ENABLE_INSTALL OFF)
  set(BENCHMARK_ENABLE_TESTING OFF)
  set(BENCHMARK_ENABLE_WERROR OFF)
  set(CMAKE_POLICY_DEFAULT_CMP0077 NEW)
  FetchContent_Declare(${repository}
    GIT_REPOSITORY https://github.com/google/${repository}.git GIT_TAG ${tag} GIT_SHALLOW ON SYSTEM)
  FetchContent_MakeAvailable(${repository})
endfunction()

if(VRAMKIT_BUILD_TESTS)
  vramkit_find_or_fetch(GTest GTest::gmock googletest v1.15.2)
endif()
if(VRAMKIT_BUILD_BENCHMARKS)
  vramkit_find_or_fetch(benchmark benchmark::benchmark benchmark v1.9.1)
endif()
