vramkit_add_test(sim c_api_test THREADS LINKS vramkit_c
  SOURCES c_api_test.cpp framework_program_test.cpp framework_reuse_test.cpp
    framework_stitching_test.cpp)
vramkit_add_test(host segment_plan_test SOURCES segment_plan_test.cpp)
# The interpreter could not load a library that needs a sanitizer's.
if(VRAMKIT_SANITIZE)
  return()
endif()

vramkit_add_test(sim torch_extension_test HEADER_ONLY LINKS vramkit_c vramkit_torch CUDA::cudart
  SOURCES torch_extension/allocator_test.cpp torch_extension/simulated_runtime.cpp
    ../vramkit/torch_extension/allocator.cpp)

find_package(Python3 3.10 QUIET COMPONENTS Interpreter)
if(NOT Python3_FOUND)
  vramkit_leave_out("the Python package's tests" "Python 3.10")
  return()
endif()

function(add_python_test name place)
  add_test(NAME ${name} COMMAND Python3::Interpreter ${ARGN}
    WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}")
  set_tests_properties(${name} PROPERTIES ${vramkit_${place}_test_properties})
  set_property(TEST ${name} APPEND PROPERTY ENVIRONMENT_MODIFICATION
    "PYTHONPATH=path_list_prepend:${PROJECT_SOURCE_DIR}/python"
    "PYTHONDONTWRITEBYTECODE=set:1"
    "VRAMKIT_LIBRARY=set:$<TARGET_FILE:vramkit_c>")
endfunction()

set(pytest -m pytest -q -p no:cacheprovider)
add_python_test(sim.python.package sim -m unittest sim_test)
# What programs count on is tested under the framework's own allocator too, as the control.
foreach(framework torch cupy numba)
  set(run needs_gpu.py pytest,${framework} ${pytest} ${framework}_promises_test.py)
  add_python_test(gpu.python.${framework}_promises gpu ${run})
  add_python_test(gpu.python.${framework}_promises.control gpu ${run} --own-allocator)
endforeach()
add_python_test(gpu.python.pool gpu needs_gpu.py pytest,torch,cupy,numba ${pytest} pool_test.py)
add_python_test(gpu.python.process gpu needs_gpu.py pytest,torch,cupy ${pytest} process_test.py)
add_python_test(example.gpu.torch_and_cupy gpu
  needs_gpu.py torch,cupy "${PROJECT_SOURCE_DIR}/examples/torch_and_cupy.py")
add_python_test(example.gpu.mixed_precision gpu
  needs_gpu.py torch "${PROJECT_SOURCE_DIR}/examples/mixed_precision.py")
