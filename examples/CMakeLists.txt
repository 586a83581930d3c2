set(run_example -P "${PROJECT_SOURCE_DIR}/cmake/run-example.cmake")

function(test_example_on_gpu name)
  if(VRAMKIT_BUILD_TESTS)
    add_test(NAME example.gpu.${name}
      COMMAND ${CMAKE_COMMAND} -DEXAMPLE=$<TARGET_FILE:${name}> ${run_example})
    set_tests_properties(example.gpu.${name} PROPERTIES ${vramkit_gpu_test_properties}
      SKIP_REGULAR_EXPRESSION "skipped: no GPU")
  endif()
endfunction()

function(test_example_on_simulation name)
  add_dependencies(${name} vramkit_sim_cuda vramkit_sim_nvml)
  if(VRAMKIT_BUILD_TESTS)
    add_test(NAME example.sim.${name} COMMAND ${name} ${ARGN})
    set_tests_properties(example.sim.${name} PROPERTIES ${vramkit_sim_test_properties})
  endif()
endfunction()

foreach(name batch_size shared_gpu)
  add_executable(${name} ${name}.cpp)
  target_link_libraries(${name} PRIVATE vramkit::vramkit vramkit_warnings)
  test_example_on_simulation(${name})
  test_example_on_gpu(${name})
endforeach()

if(NOT CMAKE_CUDA_COMPILER_LOADED)
  add_custom_target(demo
    COMMAND ${CMAKE_COMMAND} -E echo "The demo needs nvcc: set CUDAToolkit_ROOT to the CUDA Toolkit"
    COMMAND ${CMAKE_COMMAND} -E false)
  return()
endif()

add_subdirectory(quick_start)
target_link_libraries(quick_start PRIVATE vramkit_warnings)
test_example_on_simulation(quick_start --simulated)
test_example_on_gpu(quick_start)

add_executable(completions completions.cu)
target_link_libraries(completions PRIVATE vramkit::vramkit vramkit_warnings)
test_example_on_gpu(completions)

add_custom_target(demo
  COMMAND ${CMAKE_COMMAND} -DEXAMPLE=$<TARGET_FILE:quick_start>
          "-DUSE_SIMULATION=${vramkit_use_simulation}" ${run_example}
  USES_TERMINAL VERBATIM)

if(TARGET CUDA::cublas)
  add_executable(where_did_it_go where_did_it_go.cu)
  set_target_properties(where_did_it_go PROPERTIES CUDA_SEPARABLE_COMPILATION ON)
  target_link_libraries(where_did_it_go PRIVATE vramkit::vramkit vramkit_warnings CUDA::cublas)
  test_example_on_gpu(where_did_it_go)
else()
  message(STATUS "vramkit: no cuBLAS, so the example where_did_it_go is not built")
endif()
