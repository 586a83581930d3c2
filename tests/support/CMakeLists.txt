# The tests' main function, and vramkit_add_test.

vramkit_check_needs(vramkit_test_main GTest::gmock)
if(can_build)
  add_library(vramkit_test_main STATIC main.cpp use_device.cpp)
  target_include_directories(vramkit_test_main PUBLIC ..)
  # Header-only, so that it suits tests of both kinds.
  target_link_libraries(vramkit_test_main PUBLIC vramkit::vramkit vramkit_warnings GTest::gmock)

  add_library(vramkit_test_checks STATIC pool_checks.cpp)
  target_include_directories(vramkit_test_checks PRIVATE ..)
  target_link_libraries(vramkit_test_checks PUBLIC vramkit::compiled vramkit_warnings)
  target_compile_options(vramkit_test_checks PRIVATE ${VRAMKIT_LIBRARY_FLAGS})
endif()

# A compiler cache saves more, and cannot cache with a precompiled header.
if(can_build AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  add_library(vramkit_test_precompiled OBJECT precompiled.cpp)
  target_link_libraries(vramkit_test_precompiled PRIVATE vramkit_test_main vramkit::compiled)
  target_precompile_headers(vramkit_test_precompiled PRIVATE
    precompiled.hpp <vramkit/detail/report/ledgers.hpp> <vramkit/vramkit.hpp>)
  if(VRAMKIT_SANITIZE AND CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
    # Instrumenting inline functions takes most of a test file's time. This does it once, in the
    # object file.
    target_compile_options(vramkit_test_precompiled PRIVATE -fpch-codegen)
    set_source_files_properties(precompiled.cpp PROPERTIES
      COMPILE_OPTIONS "-Xclang;-building-pch-with-obj")
  endif()
endif()

function(vramkit_register_tests target place prefix)
  set(arguments "")
  if(place STREQUAL "gpu")
    set(arguments EXTRA_ARGS --needs-gpu)
  elseif(place STREQUAL "sim")
    add_dependencies(${target} vramkit_sim_cuda vramkit_sim_nvml)
  endif()
  include(GoogleTest)  # sets a variable that is needed in this scope
  gtest_discover_tests(${target} TEST_PREFIX ${prefix}. NO_PRETTY_VALUES DISCOVERY_TIMEOUT 60
    ${arguments} PROPERTIES ${vramkit_${place}_test_properties})
endfunction()

# vramkit_add_test(<kind> <name> SOURCES <file>... [HEADER_ONLY] [LINKS ...] [NEEDS ...] [RDC]
#                  [THREADS])
# Makes the program <kind>_<name> as vramkit_add_program does, and registers its tests.
#   host      needs no driver
#   sim       steers the simulated driver
#   portable  runs twice: on the simulated driver and on a GPU
#   gpu       needs a GPU
# ThreadSanitizer gets only the programs that say that they have THREADS.
function(vramkit_add_test kind name)
  cmake_parse_arguments(PARSE_ARGV 2 arg "HEADER_ONLY;RDC;THREADS" "" "SOURCES;LINKS;NEEDS")
  if(VRAMKIT_SANITIZE MATCHES thread AND NOT arg_THREADS)
    return()
  endif()
  set(target ${kind}_${name})
  set(links ${arg_LINKS} vramkit_test_main)
  if(NOT arg_HEADER_ONLY)
    list(APPEND links vramkit_test_checks)
  endif()
  if(kind STREQUAL "sim")
    list(APPEND links vramkit_sim)
  elseif(kind STREQUAL "gpu")
    list(APPEND links vramkit_nvcc)
  endif()
  set(rdc "")
  if(arg_RDC)
    set(rdc RDC)
  endif()
  vramkit_add_program(${target} SOURCES ${arg_SOURCES} LINKS ${links} NEEDS ${arg_NEEDS} ${rdc})
  if(NOT TARGET ${target})
    return()
  endif()

  if(TARGET vramkit_test_precompiled AND NOT arg_HEADER_ONLY AND NOT arg_SOURCES MATCHES "\\.cu(;|$)")
    target_precompile_headers(${target} REUSE_FROM vramkit_test_precompiled)
    target_link_libraries(${target} PRIVATE vramkit_test_precompiled)
  endif()
  if(kind STREQUAL "portable")
    vramkit_register_tests(${target} sim portable.sim)
    if(NOT VRAMKIT_SANITIZE)
      vramkit_register_tests(${target} gpu portable.gpu)
    endif()
  else()
    vramkit_register_tests(${target} ${kind} ${kind})
  endif()
endfunction()
