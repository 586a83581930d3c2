# A project that uses vramkit as a stranger would. .ci/package builds it in each supported way.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX)
if(WITH_CUDA)
  enable_language(CUDA)
endif()

if(DEFINED SUBDIRECTORY)
  add_subdirectory("${SUBDIRECTORY}" vramkit)
elseif(DEFINED GIT_URL)
  include(FetchContent)
  FetchContent_Declare(vramkit GIT_REPOSITORY "${GIT_URL}" GIT_TAG "${GIT_COMMIT}")
  FetchContent_MakeAvailable(vramkit)
else()
  find_package(vramkit 999 QUIET)
  if(vramkit_FOUND)
    message(FATAL_ERROR "The package accepts a version that it is not")
  endif()
  find_package(vramkit ${WANTED_VERSION} EXACT REQUIRED)
endif()

if(DEFINED vramkit_SOURCE_DIR)
  get_directory_property(targets DIRECTORY "${vramkit_SOURCE_DIR}" BUILDSYSTEM_TARGETS)
  get_directory_property(folders DIRECTORY "${vramkit_SOURCE_DIR}" SUBDIRECTORIES)
  if(NOT targets STREQUAL "vramkit" OR folders)
    message(FATAL_ERROR "As a subproject vramkit builds extras: ${targets} ${folders}")
  endif()
endif()

add_library(plugin MODULE plugin.cpp)
set_target_properties(plugin PROPERTIES CXX_VISIBILITY_PRESET hidden)
target_link_libraries(plugin PRIVATE vramkit::vramkit)

add_executable(consumer consumer.cpp)
target_link_libraries(consumer PRIVATE vramkit::vramkit)

if(WITH_CUDA)
  # Separable compilation adds a device link step, which must not get the host linker's options.
  set_source_files_properties(consumer.cpp PROPERTIES LANGUAGE CUDA)
  set_target_properties(consumer PROPERTIES CUDA_SEPARABLE_COMPILATION ON LINKER_LANGUAGE CUDA)
endif()

add_custom_target(check ALL COMMAND consumer $<TARGET_FILE:plugin>)
