cmake_minimum_required(VERSION 3.25)
project(vramkit VERSION 0.1.0 LANGUAGES CXX)

find_package(CUDAToolkit REQUIRED)
find_package(Threads REQUIRED)

add_library(vramkit INTERFACE)
add_library(vramkit::vramkit ALIAS vramkit)
target_compile_features(vramkit INTERFACE cxx_std_17)
target_include_directories(vramkit INTERFACE include)
target_include_directories(vramkit SYSTEM INTERFACE ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(vramkit INTERFACE Threads::Threads ${CMAKE_DL_LIBS})
