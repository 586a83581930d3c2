include(CMakeFindDependencyMacro)
find_dependency(Threads)

include("${CMAKE_CURRENT_LIST_DIR}/vramkit-cuda-headers.cmake")
if(NOT TARGET vramkit::cuda_headers)
  set(vramkit_FOUND FALSE)
  set(vramkit_NOT_FOUND_MESSAGE "${vramkit_missing_headers_message}")
  return()
endif()

include("${CMAKE_CURRENT_LIST_DIR}/vramkit-targets.cmake")
