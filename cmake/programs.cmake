# How the repository's own programs are declared.

# vramkit_add_program(<name> SOURCES <file>... LINKS <target>... [NEEDS <target>...] [RDC])
# Makes the executable, unless a target is missing. NEEDS are built first and not linked. RDC
# turns on relocatable device code.
function(vramkit_add_program name)
  cmake_parse_arguments(PARSE_ARGV 1 arg RDC "" "SOURCES;LINKS;NEEDS")
  set(compiler "")
  if(arg_SOURCES MATCHES "\\.cu(;|$)")
    set(compiler vramkit_nvcc)
  endif()
  vramkit_check_needs(${name} ${compiler} ${arg_LINKS} ${arg_NEEDS})
  if(NOT can_build)
    return()
  endif()

  add_executable(${name} ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE ${arg_LINKS} vramkit_warnings)
  if(arg_NEEDS)
    add_dependencies(${name} ${arg_NEEDS})
  endif()
  if(arg_RDC)
    set_target_properties(${name} PROPERTIES CUDA_SEPARABLE_COMPILATION ON)
  endif()
  if(vramkit_rmm IN_LIST arg_LINKS OR vramkit_torch IN_LIST arg_LINKS)
    # Spelt out, since CMake knows nvcc's C++20 only from 3.25.2. Without CXX_STANDARD it would add
    # -std=c++17 after that.
    set_property(TARGET ${name} PROPERTY CUDA_STANDARD)
    set_target_properties(${name} PROPERTIES CXX_STANDARD 20 CXX_SCAN_FOR_MODULES OFF)
    target_compile_options(${name} PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:-std=c++20>)
  endif()
endfunction()
