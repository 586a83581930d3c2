include(CMakeFindDependencyMacro)
find_dependency(vramkit)
include("${CMAKE_CURRENT_LIST_DIR}/wrapper-targets.cmake")
