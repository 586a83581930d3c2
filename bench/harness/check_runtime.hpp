#pragma once

#include <cuda_runtime_api.h>

#include <stdexcept>

namespace vramkit_bench {

inline void check_runtime(cudaError_t result) {
  if (result != cudaSuccess) {
    throw std::runtime_error{cudaGetErrorString(result)};
  }
}

}  // namespace vramkit_bench
