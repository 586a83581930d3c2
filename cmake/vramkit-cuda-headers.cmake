# Defines vramkit::cuda_headers if the CUDA Toolkit's headers are found. CMake's own
# FindCUDAToolkit also insists on nvcc and the runtime library, which vramkit does not need.

function(vramkit_find_cuda_headers)
  find_program(VRAMKIT_NVCC nvcc)
  set(root_of_nvcc "")
  if(VRAMKIT_NVCC)
    file(REAL_PATH "${VRAMKIT_NVCC}" nvcc)
    cmake_path(GET nvcc PARENT_PATH bin)
    cmake_path(GET bin PARENT_PATH root_of_nvcc)
  endif()

  # A toolkit that the project already uses comes first, so that two never mix.
  find_path(VRAMKIT_CUDA_INCLUDE_DIR cuda.h
    HINTS ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES} ${CUDAToolkit_INCLUDE_DIRS}
          ${CUDAToolkit_ROOT} ENV CUDAToolkit_ROOT ENV CUDA_PATH ENV CUDA_HOME ${root_of_nvcc}
    PATHS /usr/local/cuda /opt/cuda
    PATH_SUFFIXES include targets/${CMAKE_SYSTEM_PROCESSOR}-linux/include targets/sbsa-linux/include
    DOC "The folder that holds cuda.h")
  mark_as_advanced(VRAMKIT_NVCC VRAMKIT_CUDA_INCLUDE_DIR)

  if(EXISTS "${VRAMKIT_CUDA_INCLUDE_DIR}/cuda.h")
    add_library(vramkit::cuda_headers INTERFACE IMPORTED GLOBAL)
    target_include_directories(vramkit::cuda_headers INTERFACE "${VRAMKIT_CUDA_INCLUDE_DIR}")
  endif()
endfunction()

if(NOT TARGET vramkit::cuda_headers)
  vramkit_find_cuda_headers()
endif()

string(CONCAT vramkit_missing_headers_message
  "vramkit needs the CUDA Toolkit's headers and found no cuda.h. Set CUDAToolkit_ROOT to the "
  "toolkit, or VRAMKIT_CUDA_INCLUDE_DIR to the folder that holds cuda.h.")
