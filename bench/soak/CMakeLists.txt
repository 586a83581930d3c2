vramkit_add_program(vramkit-soak SOURCES main.cpp soak.cpp kernels.cu
  "${PROJECT_SOURCE_DIR}/tests/support/use_device.cpp"
  LINKS vramkit::compiled CLI11::CLI11)
if(NOT TARGET vramkit-soak)
  return()
endif()
target_include_directories(vramkit-soak PRIVATE "${PROJECT_SOURCE_DIR}/tests")
# Reading options needs no speed, and CLI11 takes long to optimise.
set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS -O0)

if(VRAMKIT_BUILD_TESTS)
  add_test(NAME gpu.soak COMMAND vramkit-soak --seconds 3 --brief-streams 20000)
  set_tests_properties(gpu.soak PROPERTIES ${vramkit_gpu_test_properties})
endif()
