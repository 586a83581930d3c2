if(NOT CMAKE_CUDA_COMPILER_LOADED)
  add_custom_target(demo
    COMMAND ${CMAKE_COMMAND} -E echo "The demo needs nvcc: set CUDAToolkit_ROOT to the CUDA Toolkit"
    COMMAND ${CMAKE_COMMAND} -E false)
  return()
endif()

add_subdirectory(quick_start)
target_link_libraries(quick_start PRIVATE vramkit_warnings)
add_dependencies(quick_start vramkit_sim_cuda vramkit_sim_nvml)

set(run_example -P "${PROJECT_SOURCE_DIR}/cmake/run-example.cmake")
add_custom_target(demo
  COMMAND ${CMAKE_COMMAND} -DEXAMPLE=$<TARGET_FILE:quick_start>
          "-DUSE_SIMULATION=${vramkit_use_simulation}" ${run_example}
  USES_TERMINAL VERBATIM)

if(VRAMKIT_BUILD_TESTS)
  add_test(NAME example.sim.quick_start COMMAND quick_start --simulated)
  set_tests_properties(example.sim.quick_start PROPERTIES ${vramkit_sim_test_properties})

  add_test(NAME example.gpu.quick_start
    COMMAND ${CMAKE_COMMAND} -DEXAMPLE=$<TARGET_FILE:quick_start> ${run_example})
  set_tests_properties(example.gpu.quick_start PROPERTIES ${vramkit_gpu_test_properties}
    SKIP_REGULAR_EXPRESSION "skipped: no GPU")
endif()
