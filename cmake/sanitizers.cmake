# Builds everything but the simulated driver with the sanitizers in VRAMKIT_SANITIZE. Like the real
# driver, the simulation is seen only through the C library's functions that it calls.

add_compile_options(-fsanitize=${VRAMKIT_SANITIZE} -fno-sanitize-recover=all)
add_compile_definitions(VRAMKIT_SANITIZED)
add_link_options(-fsanitize=${VRAMKIT_SANITIZE})
if(VRAMKIT_SANITIZE MATCHES thread AND CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  # Linking as C leaves out its operator new, which would clash with that of a test. The standard
  # one calls malloc, which it sees.
  add_link_options(--driver-mode=gcc -lstdc++ -lm)
endif()

function(vramkit_leave_simulation_out)
  foreach(library vramkit_sim_cuda vramkit_sim_nvml)
    target_compile_options(${library} PRIVATE -fno-sanitize=all)
    if(VRAMKIT_SANITIZE MATCHES thread)
      target_sources(${library} PRIVATE "${PROJECT_SOURCE_DIR}/tests/support/unseen_lock.cpp")
      target_link_options(${library} PRIVATE
        LINKER:--wrap=pthread_mutex_lock,--wrap=pthread_mutex_unlock)
    endif()
  endforeach()
endfunction()
cmake_language(DEFER CALL vramkit_leave_simulation_out)
