vramkit_add_test(sim c_api_test SOURCES c_api_test.cpp LINKS vramkit_c)
if(TARGET sim_c_api_test)
  add_library(torch_stub SHARED torch_stub.cpp)
  set_target_properties(torch_stub PROPERTIES OUTPUT_NAME c10_cuda)
  add_dependencies(sim_c_api_test torch_stub)
  target_compile_definitions(sim_c_api_test PRIVATE TORCH_STUB="$<TARGET_FILE:torch_stub>")
endif()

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
add_python_test(gpu.python.torch gpu needs_gpu.py pytest,torch ${pytest} torch_test.py)
add_python_test(gpu.python.cupy gpu needs_gpu.py pytest,torch,cupy ${pytest} cupy_test.py)
add_python_test(gpu.python.process gpu needs_gpu.py pytest,torch,cupy ${pytest} process_test.py)
add_python_test(example.gpu.torch_and_cupy gpu
  needs_gpu.py torch,cupy "${PROJECT_SOURCE_DIR}/examples/torch_and_cupy.py")
