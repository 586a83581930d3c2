# Runs EXAMPLE, which exits with 77 if it finds no GPU. In that case it runs again on the simulated
# driver if USE_SIMULATION says how, and is otherwise reported as skipped.
cmake_minimum_required(VERSION 3.25)

execute_process(COMMAND "${EXAMPLE}" RESULT_VARIABLE status)

if(status EQUAL 77 AND "$ENV{VRAMKIT_REQUIRE_GPU}" MATCHES "^0?$")
  if(NOT USE_SIMULATION)
    message("skipped: no GPU")
    return()
  endif()
  message("No GPU, so the memory steps run on the simulated driver.")
  execute_process(
    COMMAND "${CMAKE_COMMAND}" -E env --modify "${USE_SIMULATION}" "${EXAMPLE}" --simulated
    RESULT_VARIABLE status)
endif()

if(NOT status EQUAL 0)
  message(FATAL_ERROR "${EXAMPLE} failed: ${status}")
endif()
