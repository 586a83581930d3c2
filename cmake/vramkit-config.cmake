include(CMakeFindDependencyMacro)
find_dependency(Threads)

include("${CMAKE_CURRENT_LIST_DIR}/vramkit-cuda-headers.cmake")
if(NOT TARGET vramkit::cuda_headers)
  set(vramkit_FOUND FALSE)
  set(vramkit_NOT_FOUND_MESSAGE "${vramkit_missing_headers_message}")
  return()
endif()

include("${CMAKE_CURRENT_LIST_DIR}/vramkit-targets.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/vramkit-compiled.cmake")
vramkit_add_compiled_library("${CMAKE_CURRENT_LIST_DIR}/../../vramkit/vramkit.cpp")

# Only on request, since the library is there only if it was built before the installation.
if("c" IN_LIST vramkit_FIND_COMPONENTS)
  include("${CMAKE_CURRENT_LIST_DIR}/vramkit-c-targets.cmake" OPTIONAL)
  set(vramkit_c_FOUND FALSE)
  if(TARGET vramkit::vramkit_c)
    set(vramkit_c_FOUND TRUE)
  elseif(vramkit_FIND_REQUIRED_c)
    set(vramkit_FOUND FALSE)
    set(vramkit_NOT_FOUND_MESSAGE
      "libvramkit_c.so is not installed: build the target vramkit_c and install the component c")
  endif()
endif()
