# Also builds alone, against an installed vramkit.
cmake_minimum_required(VERSION 3.25)
project(quick_start LANGUAGES CXX CUDA)

if(PROJECT_IS_TOP_LEVEL)
  find_package(vramkit REQUIRED)
endif()

add_executable(quick_start main.cu)
target_link_libraries(quick_start PRIVATE vramkit::vramkit)
