# The libraries of the tests, tools and benchmarks: a target for each one that is found, and what to
# install for each one that is not. .ci/configure acts on the words "apt install" and "pip install".
# A plain configure stays offline; with its option, one of Google's two is downloaded.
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
  vramkit_explain_missing(GTest::gmock "GoogleTest (apt install libgtest-dev libgmock-dev)")
endif()
if(VRAMKIT_BUILD_BENCHMARKS)
  vramkit_find_or_fetch(benchmark benchmark::benchmark benchmark v1.9.1)
  vramkit_explain_missing(benchmark::benchmark "Google Benchmark (apt install libbenchmark-dev)")
endif()

find_package(CLI11 CONFIG QUIET)
vramkit_explain_missing(CLI11::CLI11 "CLI11 (apt install libcli11-dev)")

find_package(nlohmann_json CONFIG QUIET)
vramkit_explain_missing(nlohmann_json::nlohmann_json
  "nlohmann-json (apt install nlohmann-json3-dev)")

find_package(ZLIB QUIET)
vramkit_explain_missing(ZLIB::ZLIB "zlib (apt install zlib1g-dev)")

find_path(LIBCSV_INCLUDE_DIR csv.h)
find_library(LIBCSV_LIBRARY csv)
if(LIBCSV_INCLUDE_DIR AND LIBCSV_LIBRARY)
  add_library(vramkit_csv UNKNOWN IMPORTED)
  set_target_properties(vramkit_csv PROPERTIES IMPORTED_LOCATION "${LIBCSV_LIBRARY}")
  target_include_directories(vramkit_csv INTERFACE "${LIBCSV_INCLUDE_DIR}")
endif()
vramkit_explain_missing(vramkit_csv "libcsv (apt install libcsv-dev)")

vramkit_explain_missing(CUDA::cublas "cuBLAS (a part of the CUDA Toolkit)")
vramkit_explain_missing(CUDA::cudart "the shared runtime (a part of the CUDA Toolkit)")

include("${CMAKE_CURRENT_LIST_DIR}/wheels.cmake")
