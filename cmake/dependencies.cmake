# GoogleTest and Google Benchmark come from the system. A plain configure stays offline and leaves
# out what needs a missing one; with its option below it is downloaded at a pinned version.
include(FetchContent)

option(VRAMKIT_FETCH_GOOGLETEST "Download GoogleTest if it is missing" OFF)
option(VRAMKIT_FETCH_BENCHMARK "Download Google Benchmark if it is missing" OFF)

function(vramkit_find_or_fetch package target repository tag)
  find_package(${package} CONFIG QUIET GLOBAL)
  if(TARGET ${target})
    return()
  endif()
  string(TOUPPER ${repository} upper)
  if(NOT VRAMKIT_FETCH_${upper} AND NOT FETCHCONTENT_SOURCE_DIR_${upper})
    message(STATUS "vramkit: no ${target}, so what needs it is not built. "
                   "Install it, or set VRAMKIT_FETCH_${upper}=ON")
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
