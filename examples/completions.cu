// Each thread has a vector over -1, 0 and 1 with some entries left open. It lists all the ways to
// complete it, keeps those whose weighted sum is 0, and counts the kept ones that lean positive.
// Most threads have a few rows and a few have thousands, so no one buffer size suits them.

#include "run_example.hpp"

#include <vramkit/installed_kernel_allocator.cuh>
#include <vramkit/vramkit.hpp>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <random>
#include <stdexcept>
#include <string>
#include <vector>

namespace {

using namespace vramkit::literals;

constexpr int width = 12;
constexpr signed char open_entry = 2;
constexpr unsigned task_count = 32'768;
constexpr int out_of_memory = -1;

struct row {
  signed char entries[width];  // NOLINT(modernize-avoid-c-arrays): device code indexes it
};

struct built_in_heap {
  __device__ static row* take(unsigned rows) {
    return static_cast<row*>(malloc(rows * sizeof(row)));
  }
  __device__ static void give(row* rows) { free(rows); }
};

struct growing_heap {
  __device__ static row* take(unsigned rows) {
    return vramkit::installed_kernel_allocator().allocate<row>(rows);
  }
  __device__ static void give(row* rows) { vramkit::installed_kernel_allocator().deallocate(rows); }
};

__host__ __device__ unsigned completion_count(const row& task) {
  unsigned count = 1;
  for (const signed char entry : task.entries) {
    count *= entry == open_entry ? 3 : 1;
  }
  return count;
}

__host__ __device__ row completion(row task, unsigned number) {
  for (signed char& entry : task.entries) {
    if (entry == open_entry) {
      entry = static_cast<signed char>(static_cast<int>(number % 3) - 1);
      number /= 3;
    }
  }
  return task;
}

/// The weights go round from 1 to `period`.
__host__ __device__ int weighted_sum(const row& values, int period) {
  int sum = 0;
  for (int i = 0; i < width; ++i) {
    sum += values.entries[i] * (1 + i % period);
  }
  return sum;
}

template <class Heap>
__global__ void solve(const row* tasks, int* answers) {
  const unsigned index = blockIdx.x * blockDim.x + threadIdx.x;
  const row task = tasks[index];
  const unsigned count = completion_count(task);
  row* rows = Heap::take(count);
  if (rows == nullptr) {
    answers[index] = out_of_memory;
    return;
  }
  for (unsigned i = 0; i < count; ++i) {
    rows[i] = completion(task, i);
  }
  unsigned kept = 0;
  for (unsigned i = 0; i < count; ++i) {
    if (weighted_sum(rows[i], 3) == 0) {
      rows[kept++] = rows[i];
    }
  }
  int positive = 0;
  for (unsigned i = 0; i < kept; ++i) {
    positive += weighted_sum(rows[i], 1) > 0 ? 1 : 0;
  }
  answers[index] = positive;
  Heap::give(rows);
}

int solve_on_cpu(const row& task) {
  int positive = 0;
  for (unsigned i = 0; i < completion_count(task); ++i) {
    const row next = completion(task, i);
    positive += weighted_sum(next, 3) == 0 && weighted_sum(next, 1) > 0 ? 1 : 0;
  }
  return positive;
}

/// Each further open entry makes a task 0.4 times as likely and three times as large.
std::vector<row> make_tasks() {
  std::mt19937 random;
  std::geometric_distribution<int> further_open{0.6};
  std::vector<row> tasks(task_count);
  for (row& task : tasks) {
    const int open = std::min(1 + further_open(random), 8);
    for (int i = 0; i < width; ++i) {
      const auto fixed = static_cast<signed char>(static_cast<int>(random() % 3) - 1);
      task.entries[i] = i < open ? open_entry : fixed;
    }
    std::shuffle(std::begin(task.entries), std::end(task.entries), random);
  }
  return tasks;
}

/// CUDA's heap must be sized beforehand, for the case that every thread's rows are live at once.
std::size_t built_in_heap_bytes(const std::vector<row>& tasks) {
  std::map<std::size_t, std::size_t> blocks_by_size;
  for (const row& task : tasks) {
    ++blocks_by_size[completion_count(task) * sizeof(row)];
  }
  std::size_t bytes = 0;
  for (const auto& [size, count] : blocks_by_size) {
    bytes += vramkit::device_heap_bytes_for(count, size);
  }
  return 2 * bytes;  // with the bare sum, small blocks can leave no room for the largest
}

void compare_heaps() {
  const vramkit::stream stream;
  const std::vector<row> tasks = make_tasks();
  std::vector<int> expected(task_count);
  std::transform(tasks.begin(), tasks.end(), expected.begin(), solve_on_cpu);
  const auto inputs = vramkit::device_buffer<row>::from_host(tasks, stream);
  vramkit::device_buffer<int> answers(task_count, stream);

  const auto run = [&](const char* name, auto* kernel, const vramkit::memory_report& before) {
    std::printf("%-18s", name);
    for (const char* pass : {"first run", "second"}) {
      vramkit::fill(answers, out_of_memory, stream);
      stream.synchronize();
      const auto start = std::chrono::steady_clock::now();
      kernel<<<task_count / 128, 128, 0, stream>>>(inputs.data(), answers.data());
      stream.synchronize();
      const std::chrono::duration<double, std::milli> time =
          std::chrono::steady_clock::now() - start;
      if (const cudaError_t result = cudaGetLastError(); result != cudaSuccess) {
        throw std::runtime_error{cudaGetErrorString(result)};
      }
      if (const std::vector<int> found = answers.to_host(); found != expected) {
        throw std::runtime_error{
            "does not agree with the CPU; " +
            std::to_string(std::count(found.begin(), found.end(), out_of_memory)) +
            " threads got null"};
      }
      std::printf("%s %6.1f ms, ", pass, time.count());
    }
    if (const auto after = vramkit::report().process_bytes; after && before.process_bytes) {
      std::printf("nvidia-smi +%zu MiB, ", (*after - *before.process_bytes) / 1_MiB);
    }
    std::puts("agrees with the CPU");
  };

  // This one goes first, because its support is charged to whichever kernel of the file runs first.
  vramkit::memory_report before = vramkit::report();
  vramkit::reserve_device_heap(built_in_heap_bytes(tasks));
  run("built-in heap", solve<built_in_heap>, before);

  before = vramkit::report();
  const vramkit::kernel_allocator allocator;
  vramkit::install_kernel_allocator(allocator, nullptr);
  run("kernel_allocator", solve<growing_heap>, before);
}

}  // namespace

int main() { return run_example(compare_heaps); }
