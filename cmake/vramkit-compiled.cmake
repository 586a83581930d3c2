# Defines vramkit::compiled, for the repository and for the installed package alike. It is built in
# the project that links it, and so with that project's compiler and standard library.
cmake_policy(VERSION 3.20...3.25)

function(vramkit_add_compiled_library source)
  # A project in C may find the package for the C library's sake.
  if(TARGET vramkit::compiled OR NOT CMAKE_CXX_COMPILER_LOADED)
    return()
  endif()

  add_library(vramkit_compiled STATIC EXCLUDE_FROM_ALL "${source}")
  target_compile_definitions(vramkit_compiled PUBLIC VRAMKIT_COMPILED)
  target_link_libraries(vramkit_compiled PUBLIC vramkit::vramkit)
  # Hidden, so that a shared library neither exports its copy nor calls it through the PLT.
  set_target_properties(vramkit_compiled PROPERTIES
    POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
  if(NOT CMAKE_CXX_FLAGS MATCHES "(^| )-O")
    target_compile_options(vramkit_compiled PRIVATE $<$<CONFIG:>:-O2>)
  endif()

  # Not an alias: a project can export a target that links this without exporting the library.
  add_library(vramkit::compiled INTERFACE IMPORTED GLOBAL)
  target_link_libraries(vramkit::compiled INTERFACE vramkit_compiled)
endfunction()
