// Times vramkit::report(), on an idle device and beside a kernel that runs until it is told to end.
// The exit status is 1 if the median call misses the target, or if a call waited for the kernel.
#include "harness/check_runtime.hpp"
#include "harness/clock.hpp"

#include <vramkit/pool.hpp>
#include <vramkit/process_limit.hpp>
#include <vramkit/report.hpp>
#include <vramkit/stream.hpp>

#include <benchmark/benchmark.h>

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <exception>
#include <iostream>
#include <stdexcept>
#include <vector>

namespace {

using namespace vramkit::literals;
using namespace vramkit_bench;

constexpr double target_microseconds = 200;
constexpr int calls = 2000;
bool target_met = true;

__global__ void wait_for_flag(const volatile int* flag) {
  constexpr long long about_ten_seconds = 20'000'000'000;
  const long long start = clock64();
  while (*flag == 0 && clock64() - start < about_ten_seconds) {
  }
}

void time_reports(benchmark::State& state) {
  std::vector<double> microseconds;
  while (state.KeepRunning()) {
    const instant start = now();
    const bool complete = vramkit::report().unattributed_bytes.has_value();
    microseconds.push_back(nanoseconds_since(start) / 1000);
    if (!complete) {
      throw std::runtime_error{"the report has no row, so its time would mean nothing"};
    }
  }
  std::sort(microseconds.begin(), microseconds.end());
  const double median = microseconds[microseconds.size() / 2];
  state.counters["median_us"] = median;
  state.counters["p99_us"] = microseconds[microseconds.size() * 99 / 100];
  target_met = target_met && median < target_microseconds;
}

void time_reports_beside_a_kernel(benchmark::State& state) {
  const vramkit::stream stream;
  int* flag = nullptr;
  check_runtime(cudaMallocHost(&flag, sizeof(int)));
  *flag = 0;
  wait_for_flag<<<1, 1, 0, stream>>>(flag);
  check_runtime(cudaGetLastError());
  time_reports(state);
  if (cudaStreamQuery(stream) != cudaErrorNotReady) {
    throw std::runtime_error{"the kernel ended before the reports did"};
  }
  *static_cast<volatile int*>(flag) = 1;
  stream.synchronize();
  check_runtime(cudaFreeHost(flag));
}

BENCHMARK(time_reports)->Iterations(calls)->Unit(benchmark::kMicrosecond);
BENCHMARK(time_reports_beside_a_kernel)->Iterations(calls)->Unit(benchmark::kMicrosecond);

}  // namespace

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  try {
    vramkit::set_process_limit(vramkit::fraction_of_total{0.5});
    const vramkit::stream stream;
    for (std::size_t i = 0; i < 10'000; ++i) {
      static_cast<void>(vramkit::default_pool().allocate(stream, i % 100 == 0 ? 4_MiB : 4_KiB));
    }
    benchmark::AddCustomContext("gpu", vramkit::report().device_name);
    benchmark::RunSpecifiedBenchmarks();
    std::cout << "median under " << target_microseconds
              << " us: " << (target_met ? "met" : "MISSED") << '\n';
    return target_met ? EXIT_SUCCESS : EXIT_FAILURE;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return EXIT_FAILURE;
  }
}
