vramkit_add_program(vramkit-smi SOURCES smi/main.cpp LINKS vramkit::compiled)
if(VRAMKIT_INSTALL)
  install(TARGETS vramkit-smi RUNTIME COMPONENT smi OPTIONAL)
endif()
if(VRAMKIT_BUILD_TESTS)
  add_dependencies(vramkit-smi vramkit_sim_cuda vramkit_sim_nvml)
  add_test(NAME sim.vramkit-smi COMMAND vramkit-smi)
  set_tests_properties(sim.vramkit-smi PROPERTIES ${vramkit_sim_test_properties}
    PASS_REGULAR_EXPRESSION "82535 total, 615 reserved, 9 used, 81911 free")
endif()

vramkit_check_needs(vramkit_trace ZLIB::ZLIB vramkit_csv)
if(can_build)
  add_library(vramkit_trace STATIC
    trace/line_reader.cpp trace/log_row.cpp trace/read_trace.cpp trace/trace_builder.cpp)
  target_include_directories(vramkit_trace PUBLIC .)
  # Header-only, since the pool benchmark links this and must not get the compiled library.
  target_link_libraries(vramkit_trace
    PRIVATE vramkit::vramkit vramkit_warnings ZLIB::ZLIB vramkit_csv)
  set_target_properties(vramkit_trace PROPERTIES POSITION_INDEPENDENT_CODE ON)
endif()

vramkit_add_program(vramkit-replay
  SOURCES replay/main.cpp replay/simulation.cpp replay/summary.cpp
  LINKS vramkit_trace vramkit::compiled CLI11::CLI11 nlohmann_json::nlohmann_json
  NEEDS vramkit_sim_cuda vramkit_sim_nvml)
if(TARGET vramkit-replay)
  target_include_directories(vramkit-replay PRIVATE "${PROJECT_SOURCE_DIR}/sim/include")

  # A folder of its own, so that no other program takes the simulation for the driver.
  set(sim_dir vramkit/sim)
  file(RELATIVE_PATH bin_to_lib "${CMAKE_INSTALL_FULL_BINDIR}" "${CMAKE_INSTALL_FULL_LIBDIR}")
  target_compile_definitions(vramkit-replay PRIVATE
    VRAMKIT_INSTALLED_SIM_DIR="${bin_to_lib}/${sim_dir}"
    VRAMKIT_BUILT_SIM_DIR="$<PATH:RELATIVE_PATH,$<TARGET_FILE_DIR:vramkit_sim_cuda>,$<TARGET_FILE_DIR:vramkit-replay>>")

  if(VRAMKIT_INSTALL)
    # CMake would forget a library that .ci/configure has unpacked inside the project.
    cmake_path(GET LIBCSV_LIBRARY PARENT_PATH csv_dir)
    if(NOT csv_dir IN_LIST CMAKE_CXX_IMPLICIT_LINK_DIRECTORIES)
      set_property(TARGET vramkit-replay APPEND PROPERTY INSTALL_RPATH "${csv_dir}")
    endif()
    # Optional, so that installing everything still needs no build.
    install(TARGETS vramkit-replay RUNTIME COMPONENT replay OPTIONAL)
    install(TARGETS vramkit_sim_cuda vramkit_sim_nvml
      LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/${sim_dir} COMPONENT replay OPTIONAL NAMELINK_SKIP)
  endif()
endif()

if(VRAMKIT_BUILD_TESTS)
  add_subdirectory(tests)
endif()
