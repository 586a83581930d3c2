// Why a program with 7 KB of data shows gigabytes in nvidia-smi.
#include <vramkit/vramkit.hpp>

#include <cublas_v2.h>

#include <cstddef>
#include <cstdlib>
#include <iostream>
#include <stdexcept>

#include "run_example.hpp"

using namespace vramkit::literals;

namespace {

constexpr unsigned data_words = 1750;
constexpr unsigned frame_words = 1024;

__global__ void use_large_frame(unsigned* data, unsigned stride) {
  volatile unsigned frame[frame_words];  // NOLINT(modernize-avoid-c-arrays)
  for (unsigned i = 0; i < frame_words; ++i) {
    frame[i * stride % frame_words] = i;
  }
  data[0] = frame[stride];
}

__global__ void child(unsigned* data) { data[threadIdx.x] = threadIdx.x; }

__global__ void parent([[maybe_unused]] unsigned* data) {
#ifdef __CUDACC_RDC__  // which a linter's pass over the host code lacks
  child<<<1, 32>>>(data);
#endif
}

void finish_launch(const vramkit::stream& stream) {
  if (const cudaError_t result = cudaGetLastError(); result != cudaSuccess) {
    throw std::runtime_error{cudaGetErrorString(result)};
  }
  stream.synchronize();
}

void explain_the_row() {
  // Before any other CUDA call, so that the context gets a line of its own.
  const vramkit::stream stream;
  vramkit::device_buffer<unsigned> data(data_words, stream);
  vramkit::reserve_device_heap(512_MiB);

  vramkit::measure("kernels, with support for child launches", [&] {
    parent<<<1, 1, 0, stream>>>(data.data());
    finish_launch(stream);
  });

  // Needs no measuring: the stacks that the driver enlarges have their own line.
  use_large_frame<<<1, 1, 0, stream>>>(data.data(), 3);
  finish_launch(stream);

  cublasHandle_t cublas = nullptr;
  if (vramkit::measure("cuBLAS", [&] { return cublasCreate(&cublas); }) != CUBLAS_STATUS_SUCCESS) {
    throw std::runtime_error{"cuBLAS does not start"};
  }

  const vramkit::memory_report report = vramkit::report();
  std::cout << report;
  vramkit::measure("cuBLAS", [&] { cublasDestroy(cublas); });
  if (!report.unattributed_bytes || std::abs(*report.unattributed_bytes) > std::ptrdiff_t{8_MiB}) {
    throw std::runtime_error{"the row is not explained to within 8 MiB"};
  }
}

}  // namespace

int main() { return run_example(explain_the_row); }
