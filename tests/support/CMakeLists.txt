# The tests' main function, and vramkit_add_test.

vramkit_check_needs(vramkit_test_main GTest::gmock)
if(can_build)
  add_library(vramkit_test_main STATIC main.cpp)
  target_include_directories(vramkit_test_main PUBLIC ..)
  # Header-only, so that it suits tests of both kinds.
  target_link_libraries(vramkit_test_main PUBLIC vramkit::vramkit vramkit_warnings GTest::gmock)
  # A compiler cache saves more, and cannot cache with a precompiled header.
  if(NOT CMAKE_CXX_COMPILER_LAUNCHER)
    target_precompile_headers(vramkit_test_main PRIVATE precompiled.hpp)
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

# vramkit_add_test(<kind> <name> SOURCES <file>... [HEADER_ONLY] [LINKS ...] [NEEDS ...] [RDC])
# Makes the program <kind>_<name> as vramkit_add_program does, and registers its tests.
#   host      needs no driver
#   sim       steers the simulated driver
#   portable  runs twice: on the simulated driver and on a GPU
#   gpu       needs a GPU
function(vramkit_add_test kind name)
  cmake_parse_arguments(PARSE_ARGV 2 arg "HEADER_ONLY;RDC" "" "SOURCES;LINKS;NEEDS")
  set(target ${kind}_${name})
  set(links ${arg_LINKS} vramkit_test_main)
  if(NOT arg_HEADER_ONLY)
    list(APPEND links vramkit::compiled)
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

  if(NOT arg_SOURCES MATCHES "\\.cu(;|$)" AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
    target_precompile_headers(${target} REUSE_FROM vramkit_test_main)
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
