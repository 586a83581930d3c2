# The libraries that may be wheels, under CMAKE_PREFIX_PATH or among python3's packages. Their own
# CMake packages are passed over, since each changes the flags or the CCCL of a whole build.
execute_process(COMMAND python3 -c "import sys; print(*filter(None, sys.path), sep=';', end='')"
  OUTPUT_VARIABLE python_path ERROR_QUIET)
string(REPLACE ":" ";" prefixes_in_environment "$ENV{CMAKE_PREFIX_PATH}")
set(wheel_roots ${CMAKE_PREFIX_PATH} ${prefixes_in_environment} ${python_path})
set(cuda_suffix cu13)
if(CUDAToolkit_VERSION_MAJOR)
  set(cuda_suffix cu${CUDAToolkit_VERSION_MAJOR})
endif()

find_path(VRAMKIT_NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS} PATHS ${wheel_roots}
  PATH_SUFFIXES nvidia/nccl/include)
# The wheel has only the versioned file.
find_library(VRAMKIT_NCCL_LIBRARY NAMES nccl libnccl.so.2 NAMES_PER_DIR
  HINTS "${VRAMKIT_NCCL_INCLUDE_DIR}/../lib" ${CUDAToolkit_LIBRARY_DIR})
if(VRAMKIT_NCCL_INCLUDE_DIR AND VRAMKIT_NCCL_LIBRARY AND TARGET CUDA::cudart_static)
  add_library(vramkit_nccl UNKNOWN IMPORTED)
  set_target_properties(vramkit_nccl PROPERTIES IMPORTED_LOCATION "${VRAMKIT_NCCL_LIBRARY}")
  target_include_directories(vramkit_nccl INTERFACE "${VRAMKIT_NCCL_INCLUDE_DIR}")
  target_link_libraries(vramkit_nccl INTERFACE CUDA::cudart_static)
endif()
vramkit_explain_missing(vramkit_nccl "NCCL (pip install nvidia-nccl-${cuda_suffix})")

find_path(VRAMKIT_RMM_DIR lib64/librmm.so HINTS ${wheel_roots} PATH_SUFFIXES librmm)
find_path(VRAMKIT_RAPIDS_LOGGER_DIR lib64/librapids_logger.so
  HINTS ${wheel_roots} PATH_SUFFIXES rapids_logger)
if(VRAMKIT_RMM_DIR AND VRAMKIT_RAPIDS_LOGGER_DIR)
  add_library(vramkit_rmm INTERFACE IMPORTED)
  target_include_directories(vramkit_rmm INTERFACE "${VRAMKIT_RMM_DIR}/include/rapids"
    "${VRAMKIT_RMM_DIR}/include" "${VRAMKIT_RAPIDS_LOGGER_DIR}/include")
  # librmm.so does not know where the logger's wheel is, so the program loads the logger.
  target_link_options(vramkit_rmm INTERFACE $<HOST_LINK:LINKER:--no-as-needed>)
  target_link_libraries(vramkit_rmm INTERFACE
    "${VRAMKIT_RAPIDS_LOGGER_DIR}/lib64/librapids_logger.so" "${VRAMKIT_RMM_DIR}/lib64/librmm.so")
endif()
vramkit_explain_missing(vramkit_rmm "RMM (pip install librmm-${cuda_suffix})")

find_path(VRAMKIT_TORCH_DIR lib/libc10_cuda.so HINTS ${wheel_roots} PATH_SUFFIXES torch)
if(EXISTS "${VRAMKIT_TORCH_DIR}/include/torch/headeronly/version.h")
  add_library(vramkit_torch INTERFACE IMPORTED)
  target_include_directories(vramkit_torch INTERFACE "${VRAMKIT_TORCH_DIR}/include")
  target_link_libraries(vramkit_torch INTERFACE
    "${VRAMKIT_TORCH_DIR}/lib/libc10.so" "${VRAMKIT_TORCH_DIR}/lib/libc10_cuda.so")
endif()
vramkit_explain_missing(vramkit_torch "PyTorch (pip install torch)")
