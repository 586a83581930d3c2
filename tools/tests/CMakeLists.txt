include(GoogleTest)

function(add_tool_test name place)
  add_executable(${name}_test ${name}_test.cpp)
  target_link_libraries(${name}_test PRIVATE vramkit_test_main vramkit_trace ${ARGN})
  target_compile_definitions(${name}_test PRIVATE
    VRAMKIT_TRACE_DIR="${PROJECT_SOURCE_DIR}/bench/traces"
    VRAMKIT_SAMPLE_LOG="${CMAKE_CURRENT_SOURCE_DIR}/logs/tagged.csv")
  gtest_discover_tests(${name}_test TEST_PREFIX ${place}. NO_PRETTY_VALUES DISCOVERY_TIMEOUT 60
    PROPERTIES ${vramkit_${place}_test_properties})
endfunction()

add_tool_test(trace host)

if(TARGET vramkit_sim)
  add_tool_test(footprint sim vramkit_sim)
  add_dependencies(footprint_test vramkit_sim_cuda vramkit_sim_nvml)
endif()

# Among the host tests, since the program has to find the simulation by itself.
if(TARGET vramkit-replay)
  add_tool_test(replay host nlohmann_json::nlohmann_json)
  add_dependencies(replay_test vramkit-replay)
  target_compile_definitions(replay_test PRIVATE
    VRAMKIT_REPLAY="$<TARGET_FILE:vramkit-replay>"
    VRAMKIT_INSTALL_COMMAND="'${CMAKE_COMMAND}' --install '${PROJECT_BINARY_DIR}'"
    VRAMKIT_HAS_INSTALL_RULES=$<BOOL:${VRAMKIT_INSTALL}>)
endif()
