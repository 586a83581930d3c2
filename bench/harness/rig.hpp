#pragma once

#include <cuda.h>
#include <driver_types.h>

#include <cstddef>
#include <string>
#include <vector>

// What all cases share: device 0's primary context and some streams, kept until the process ends.
namespace vramkit_bench {

/// Makes the context current in this thread.
void enter_context();

/// Plain non-blocking streams; the same ones every time.
std::vector<cudaStream_t> shared_streams(std::size_t count);

void synchronize_device();

/// This process's row in nvidia-smi, from NVML.
std::size_t process_device_bytes();

struct host_memory {
  std::size_t malloc_bytes = 0;
  std::size_t resident_bytes = 0;
};

/// First returns malloc's spare pages to the system.
host_memory measure_host_memory();

std::string device_name();

/// Runs for a fixed number of cycles on a few multiprocessors, then fills `scratch`.
void launch_scratch_kernel(cudaStream_t stream, void* scratch, std::size_t bytes);

}  // namespace vramkit_bench
