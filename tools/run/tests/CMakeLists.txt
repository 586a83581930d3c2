find_package(Python3 3.10 QUIET COMPONENTS Interpreter)
if(NOT Python3_FOUND)
  vramkit_leave_out("vramkit-run's tests" "Python 3.10")
  return()
endif()

add_library(run_test_library SHARED library.cpp)
target_link_libraries(run_test_library PRIVATE vramkit_sim_cuda vramkit_warnings)
vramkit_add_program(run_actor SOURCES actor.cpp
  LINKS run_test_library vramkit_sim_cuda vramkit::compiled NEEDS vramkit-run vramkit_sim_nvml)
# They have no path to the simulation, and so get whichever driver the test chooses.
set_target_properties(run_test_library PROPERTIES
  OUTPUT_NAME cublas_stand_in BUILD_WITH_INSTALL_RPATH ON)
set_target_properties(run_actor PROPERTIES
  INSTALL_RPATH "${CMAKE_CURRENT_BINARY_DIR}" BUILD_WITH_INSTALL_RPATH ON)

vramkit_add_program(run_static_program SOURCES static_program.cpp)
target_link_options(run_static_program PRIVATE -static)

# add_run_test(<name> <place> <tests> [<module>...])    A GPU's is skipped without its modules.
function(add_run_test name place tests)
  set(guard "")
  if(place STREQUAL "gpu")
    string(JOIN , modules unittest ${ARGN})
    set(guard "${PROJECT_SOURCE_DIR}/python/tests/needs_gpu.py" ${modules})
  endif()
  add_test(NAME ${place}.run.${name} COMMAND Python3::Interpreter ${guard} -m unittest ${tests}
    WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}")
  set_tests_properties(${place}.run.${name} PROPERTIES ${vramkit_${place}_test_properties})
  set_property(TEST ${place}.run.${name} APPEND PROPERTY ENVIRONMENT_MODIFICATION
    "PYTHONDONTWRITEBYTECODE=set:1"
    "RUN_PROGRAM=set:$<TARGET_FILE:vramkit-run>"
    "RUN_ACTOR=set:$<TARGET_FILE:run_actor>"
    "RUN_STATIC_PROGRAM=set:$<TARGET_FILE:run_static_program>")
  if(TARGET vramkit-replay)
    set_property(TEST ${place}.run.${name} APPEND PROPERTY ENVIRONMENT_MODIFICATION
      "RUN_REPLAY=set:$<TARGET_FILE:vramkit-replay>")
  endif()
endfunction()

add_run_test(launcher sim launcher_test)
foreach(name explanation limit pool)
  add_run_test(${name} sim ${name}_test)
  add_run_test(${name} gpu ${name}_test)
endforeach()
add_run_test(torch gpu frameworks_test.Torch torch)
set_tests_properties(gpu.run.torch PROPERTIES TIMEOUT 300)  # it starts PyTorch many times
add_run_test(cupy gpu frameworks_test.Cupy cupy)
add_run_test(jax gpu frameworks_test.Jax jax)

vramkit_add_program(run_static_runtime SOURCES runtime_program.cu)
vramkit_add_program(run_shared_runtime SOURCES runtime_program.cu)
if(TARGET run_shared_runtime)
  set_target_properties(run_shared_runtime PROPERTIES CUDA_RUNTIME_LIBRARY Shared)
  target_compile_options(run_shared_runtime PRIVATE --default-stream=per-thread)
  add_run_test(runtime gpu runtime_test)
  set_property(TEST gpu.run.runtime APPEND PROPERTY ENVIRONMENT_MODIFICATION
    "RUN_RUNTIME_PROGRAMS=set:$<TARGET_FILE:run_static_runtime>:$<TARGET_FILE:run_shared_runtime>")
endif()
