# The optional peers, as their wheels lay them out: under CMAKE_PREFIX_PATH or python3's packages.
# Their own CMake packages are passed over, since each changes the flags or the CCCL of a whole build.

option(VRAMKIT_BENCH_PYTORCH "Compare with PyTorch's allocator, if it is installed" ON)
option(VRAMKIT_BENCH_RMM "Compare with RMM's pool, if librmm-cu13 is installed" ON)

execute_process(COMMAND python3 -c "import sys; print(*filter(None, sys.path), sep=';', end='')"
  OUTPUT_VARIABLE python_path ERROR_QUIET)
set(wheel_roots ${CMAKE_PREFIX_PATH} ${python_path})

find_path(VRAMKIT_TORCH_DIR lib/libc10_cuda.so HINTS ${wheel_roots} PATH_SUFFIXES torch)
if(VRAMKIT_BENCH_PYTORCH AND EXISTS "${VRAMKIT_TORCH_DIR}/include/torch/headeronly/version.h")
  message(STATUS "vramkit: benchmarks include PyTorch, from ${VRAMKIT_TORCH_DIR}")
  target_sources(vramkit-bench PRIVATE allocators/pytorch_cases.cpp)
  target_compile_definitions(vramkit-bench PRIVATE VRAMKIT_BENCH_HAS_PYTORCH)
  target_include_directories(vramkit-bench SYSTEM PRIVATE "${VRAMKIT_TORCH_DIR}/include")
  target_link_libraries(vramkit-bench PRIVATE
    "${VRAMKIT_TORCH_DIR}/lib/libc10.so" "${VRAMKIT_TORCH_DIR}/lib/libc10_cuda.so")
else()
  message(STATUS "vramkit: benchmarks leave out PyTorch (pip install torch)")
endif()

find_path(VRAMKIT_RMM_DIR lib64/librmm.so HINTS ${wheel_roots} PATH_SUFFIXES librmm)
find_path(VRAMKIT_RAPIDS_LOGGER_DIR lib64/librapids_logger.so
  HINTS ${wheel_roots} PATH_SUFFIXES rapids_logger)
if(VRAMKIT_BENCH_RMM AND VRAMKIT_RMM_DIR AND VRAMKIT_RAPIDS_LOGGER_DIR)
  message(STATUS "vramkit: benchmarks include RMM, from ${VRAMKIT_RMM_DIR}")
  # A library with hidden symbols, since RMM brings a newer CCCL than the toolkit's.
  add_library(vramkit_bench_rmm SHARED allocators/rmm_cases.cpp)
  set_target_properties(vramkit_bench_rmm PROPERTIES
    CXX_STANDARD 20 CXX_SCAN_FOR_MODULES OFF CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
  target_include_directories(vramkit_bench_rmm PRIVATE . "${PROJECT_SOURCE_DIR}/tools")
  target_include_directories(vramkit_bench_rmm SYSTEM PRIVATE "${VRAMKIT_RMM_DIR}/include/rapids"
    "${VRAMKIT_RMM_DIR}/include" "${VRAMKIT_RAPIDS_LOGGER_DIR}/include")
  # librmm.so does not know where the logger's wheel is, so the logger is loaded from here.
  target_link_options(vramkit_bench_rmm PRIVATE LINKER:--no-as-needed)
  target_link_libraries(vramkit_bench_rmm PRIVATE vramkit_warnings CUDA::cudart_static
    "${VRAMKIT_RAPIDS_LOGGER_DIR}/lib64/librapids_logger.so" "${VRAMKIT_RMM_DIR}/lib64/librmm.so")
  target_compile_definitions(vramkit-bench PRIVATE VRAMKIT_BENCH_HAS_RMM)
  target_link_libraries(vramkit-bench PRIVATE vramkit_bench_rmm)
else()
  message(STATUS "vramkit: benchmarks leave out RMM (pip install librmm-cu13)")
endif()
