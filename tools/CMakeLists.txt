add_executable(vramkit-smi smi/main.cpp)
target_link_libraries(vramkit-smi PRIVATE vramkit::vramkit vramkit_warnings)
if(VRAMKIT_INSTALL)
  install(TARGETS vramkit-smi RUNTIME COMPONENT smi OPTIONAL)
endif()
if(VRAMKIT_BUILD_TESTS)
  add_dependencies(vramkit-smi vramkit_sim_cuda vramkit_sim_nvml)
  add_test(NAME sim.vramkit-smi COMMAND vramkit-smi)
  set_tests_properties(sim.vramkit-smi PROPERTIES ${vramkit_sim_test_properties}
    PASS_REGULAR_EXPRESSION "82535 total, 615 reserved, 9 used, 81911 free")
endif()

find_package(ZLIB QUIET GLOBAL)
find_path(LIBCSV_INCLUDE_DIR csv.h)
find_library(LIBCSV_LIBRARY csv)
find_package(CLI11 CONFIG QUIET)
find_package(nlohmann_json CONFIG QUIET)

set(missing "")
if(NOT ZLIB_FOUND)
  list(APPEND missing "zlib (zlib1g-dev)")
endif()
if(NOT LIBCSV_INCLUDE_DIR OR NOT LIBCSV_LIBRARY)
  list(APPEND missing "libcsv (libcsv-dev)")
endif()

if(NOT missing)
  add_library(vramkit_trace STATIC
    trace/line_reader.cpp trace/log_row.cpp trace/read_trace.cpp trace/trace_builder.cpp)
  target_include_directories(vramkit_trace PUBLIC .)
  target_include_directories(vramkit_trace SYSTEM PRIVATE "${LIBCSV_INCLUDE_DIR}")
  target_link_libraries(vramkit_trace
    PRIVATE vramkit::vramkit vramkit_warnings ZLIB::ZLIB "${LIBCSV_LIBRARY}")
  set_target_properties(vramkit_trace PROPERTIES POSITION_INDEPENDENT_CODE ON)
endif()

if(NOT CLI11_FOUND)
  list(APPEND missing "CLI11 (libcli11-dev)")
endif()
if(NOT nlohmann_json_FOUND)
  list(APPEND missing "nlohmann-json (nlohmann-json3-dev)")
endif()
if(NOT TARGET vramkit_sim_cuda)
  list(APPEND missing "the simulated driver")
endif()

if(missing)
  list(JOIN missing ", " missing)
  message(STATUS "vramkit: vramkit-replay is not built. It needs ${missing}")
else()
  add_executable(vramkit-replay replay/main.cpp replay/simulation.cpp replay/summary.cpp)
  target_include_directories(vramkit-replay PRIVATE "${PROJECT_SOURCE_DIR}/sim/include")
  target_link_libraries(vramkit-replay PRIVATE
    vramkit_trace vramkit::vramkit vramkit_warnings CLI11::CLI11 nlohmann_json::nlohmann_json)
  add_dependencies(vramkit-replay vramkit_sim_cuda vramkit_sim_nvml)

  # A folder of its own, so that no other program takes the simulation for the driver.
  set(sim_dir vramkit/sim)
  file(RELATIVE_PATH bin_to_lib "${CMAKE_INSTALL_FULL_BINDIR}" "${CMAKE_INSTALL_FULL_LIBDIR}")
  target_compile_definitions(vramkit-replay PRIVATE
    VRAMKIT_INSTALLED_SIM_DIR="${bin_to_lib}/${sim_dir}"
    VRAMKIT_BUILT_SIM_DIR="$<PATH:RELATIVE_PATH,$<TARGET_FILE_DIR:vramkit_sim_cuda>,$<TARGET_FILE_DIR:vramkit-replay>>")

  if(VRAMKIT_INSTALL)
    # Optional, so that installing everything still needs no build.
    install(TARGETS vramkit-replay RUNTIME COMPONENT replay OPTIONAL)
    install(TARGETS vramkit_sim_cuda vramkit_sim_nvml
      LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/${sim_dir} COMPONENT replay OPTIONAL NAMELINK_SKIP)
  endif()
endif()

if(VRAMKIT_BUILD_TESTS AND TARGET GTest::gmock AND TARGET vramkit_trace)
  add_subdirectory(tests)
endif()
