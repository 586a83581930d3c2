// Measures the kernel allocator against its targets. Exits with 1 if one is missed.

#include "rig.cuh"

#include <vramkit/device_heap.hpp>
#include <vramkit/report.hpp>

#include <CLI/CLI.hpp>

#include <chrono>
#include <cstdio>
#include <ctime>
#include <functional>
#include <map>
#include <string>
#include <thread>

namespace {

using namespace kernel_bench;
using vramkit::kernel_allocator_ref;

unsigned rounds = 11;
unsigned misses = 0;

const char* verdict(bool met) {
  misses += met ? 0 : 1;
  return met ? "met" : "MISSED";
}

double in_mib(std::size_t bytes) { return static_cast<double>(bytes) / 1_MiB; }

__global__ void write_each(unsigned* const* blocks) { *blocks[thread_index()] = thread_index(); }

__global__ void churn(kernel_allocator_ref heap, sizes each) {
  auto* block = static_cast<unsigned*>(heap.allocate(each.of(thread_index())));
  if (block != nullptr) {
    *block = thread_index();
  }
  heap.deallocate(block);
}

/// Each thread chains blocks until it gets null.
__global__ void fill(kernel_allocator_ref heap, sizes each, unsigned** chains,
                     unsigned long long* total) {
  void* last = nullptr;
  unsigned long long bytes = 0;
  for (unsigned index = thread_index();; index += gridDim.x * blockDim.x) {
    void* block = heap.allocate(each.of(index));
    if (block == nullptr) {
      break;
    }
    *static_cast<void**>(block) = last;
    last = block;
    bytes += each.of(index);
  }
  chains[thread_index()] = static_cast<unsigned*>(last);
  atomicAdd(total, bytes);
}

__global__ void free_chains(kernel_allocator_ref heap, unsigned* const* chains) {
  for (void* block = chains[thread_index()]; block != nullptr;) {
    void* next = *static_cast<void**>(block);
    heap.deallocate(block);
    block = next;
  }
}

/// Frees a scattered half, and forgets them, so that every slab is left partly used.
__global__ void free_half(kernel_allocator_ref heap, unsigned** blocks) {
  if (sizes{0}.of(~thread_index()) % 2 == 0) {
    heap.deallocate(blocks[thread_index()]);
    blocks[thread_index()] = nullptr;
  }
}

__global__ void refill_half(kernel_allocator_ref heap, sizes each, unsigned** blocks) {
  if (blocks[thread_index()] == nullptr) {
    blocks[thread_index()] = static_cast<unsigned*>(heap.allocate(each.of(thread_index())));
    *blocks[thread_index()] = thread_index();
  }
}

/// The median of what `round` returns after its first call.
template <class Round>
double median_of(const Round& round) {
  round();
  std::vector<double> times(rounds);
  std::generate(times.begin(), times.end(), round);
  return median(times);
}

void require_no_failures(const vramkit::kernel_allocator& allocator) {
  const vramkit::kernel_allocator_failures failed = allocator.failures(nullptr);
  if (failed.total() + failed.rejected_frees > 0) {
    throw std::runtime_error{std::to_string(failed.total()) + " requests failed (" +
                             std::to_string(failed.timed_out) + " timed out), and " +
                             std::to_string(failed.rejected_frees) + " frees were rejected"};
  }
}

void speed(rig& gpu) {
  vramkit::kernel_allocator allocator;
  allocator.reserve(8_GiB);
  const kernel_allocator_ref heap = allocator.ref(gpu.stream);
  unsigned** blocks = gpu.blocks.data();
  std::puts("1,048,576 threads, 8 GiB reserved, ms");
  std::puts("size   allocate  target          free  target         floor   holes   churn");
  for (const size_case& next : size_cases) {
    const auto allocate = [&] {
      return gpu.run(full_grid, allocate_each<kernel_allocator_ref>, heap, next.each, blocks);
    };
    const auto free_all = [&] {
      return gpu.run(full_grid, free_each<kernel_allocator_ref>, heap, blocks);
    };
    std::vector<double> frees;
    const double allocate_ms = median_of([&] {
      const double ms = allocate();
      frees.push_back(free_all());
      return ms;
    });
    const double free_ms = median({frees.begin() + 1, frees.end()});
    allocate();
    require_no_failures(allocator);
    const double floor_ms = median_of([&] { return gpu.run(full_grid, write_each, blocks); });
    const double holes_ms = median_of([&] {
      gpu.run(full_grid, free_half, heap, blocks);
      return gpu.run(full_grid, refill_half, heap, next.each, blocks);
    });
    free_all();
    const double churn_ms = median_of([&] { return gpu.run(full_grid, churn, heap, next.each); });
    require_no_failures(allocator);
    std::printf("%-6s %8.3f %7.3f %-6s %6.3f %7.3f %-6s %6.3f %7.3f %7.3f\n", next.name,
                allocate_ms, next.allocate_target_ms,
                verdict(allocate_ms <= next.allocate_target_ms), free_ms, next.free_target_ms,
                verdict(free_ms <= next.free_target_ms), floor_ms, holes_ms, churn_ms);
    if (&next == &mixed) {
      std::printf("mixed churn: 0.6 %s\n", verdict(churn_ms <= 0.6));
    }
  }
}

/// The allocator favours footprint once half of the heap is in use.
void tight(rig& gpu) {
  const vramkit::kernel_allocator allocator;
  const kernel_allocator_ref heap = allocator.ref(gpu.stream);
  const double churn_ms = median_of([&] { return gpu.run(full_grid, churn, heap, mixed.each); });
  const double allocate_ms = median_of([&] {
    const double ms = gpu.run(full_grid, allocate_each<kernel_allocator_ref>, heap, mixed.each,
                              gpu.blocks.data());
    gpu.run(full_grid, free_each<kernel_allocator_ref>, heap, gpu.blocks.data());
    return ms;
  });
  require_no_failures(allocator);
  std::printf("mixed in a heap that has grown to fit: allocate %.3f, churn %.3f\n", allocate_ms,
              churn_ms);
}

void growth(rig& gpu) {
  std::size_t asked = 0;
  for (unsigned index = 0; index < full_grid; ++index) {
    asked += mixed.each.of(index);
  }
  std::vector<double> times;
  std::size_t rise = 0;
  std::size_t nulls = 0;
  for (unsigned round = 0; round < rounds; ++round) {
    const std::size_t before = vramkit::report().process_bytes.value();
    const vramkit::kernel_allocator allocator;
    times.push_back(gpu.run(full_grid, allocate_each<kernel_allocator_ref>,
                            allocator.ref(gpu.stream), mixed.each, gpu.blocks.data()));
    nulls += gpu.nulls(full_grid);
    rise = std::max(rise, vramkit::report().process_bytes.value() - before);
  }
  const double worst = *std::max_element(times.begin(), times.end());
  const double ratio = in_mib(rise) / in_mib(asked);
  std::printf(
      "mixed with no size given: first %.1f ms, median %.1f, worst %.1f (50 %s), %zu nulls "
      "(%s), row +%.0f MiB for %.0f asked: %.3f (1.15 %s)\n",
      times.front(), median(times), worst, verdict(worst < 50), nulls, verdict(nulls == 0),
      in_mib(rise), in_mib(asked), ratio, verdict(ratio <= 1.15));
}

void usable(rig& gpu) {
  constexpr unsigned threads = 1U << 16U;
  vramkit::pool_options options;
  options.limit = 1_GiB;
  const auto pool = vramkit::pool::create(options);
  const auto share = [&](const vramkit::kernel_allocator& allocator, const size_case& next) {
    auto total = vramkit::device_buffer<unsigned long long>::filled(1, 0, gpu.stream);
    gpu.run(threads, fill, allocator.ref(gpu.stream), next.each, gpu.blocks.data(), total.data());
    gpu.run(threads, free_chains, allocator.ref(gpu.stream), gpu.blocks.data());
    return 100 * in_mib(gpu.read(total.data(), 1).front()) / in_mib(1_GiB);
  };
  std::puts("usable under a limit of 1 GiB, %\nsize      new  least after another size  target");
  for (const size_case& next : size_cases) {
    const vramkit::kernel_allocator allocator{pool};
    const double fresh = share(allocator, next);
    double later = 100;
    for (const size_case& other : size_cases) {
      if (&other != &next) {
        share(allocator, other);
        later = std::min(later, share(allocator, next));
      }
    }
    const double target = &next == &mixed ? 80 : 90;
    std::printf("%-6s %6.1f %25.1f %7.0f %s\n", next.name, fresh, later, target,
                verdict(std::min(fresh, later) >= target));
  }
}

void idle(rig& /*gpu*/) {
  const vramkit::kernel_allocator allocator;
  std::this_thread::sleep_for(std::chrono::milliseconds{200});
  const std::clock_t before = std::clock();
  std::this_thread::sleep_for(std::chrono::seconds{1});
  std::printf("idle: %.1f MiB held, %.2f%% of a core\n", in_mib(allocator.held_bytes()),
              100.0 * static_cast<double>(std::clock() - before) / CLOCKS_PER_SEC);
}

void built_in(rig& gpu) {
  constexpr unsigned threads = 1U << 14U;
  vramkit::kernel_allocator allocator;
  allocator.reserve(1_GiB);
  const auto time = [&](auto heap, const size_case& next) {
    using heap_type = decltype(heap);
    std::vector<double> allocates;
    std::vector<double> frees;
    for (int round = 0; round < 4; ++round) {
      allocates.push_back(
          gpu.run(threads, allocate_each<heap_type>, heap, next.each, gpu.blocks.data()));
      if (gpu.nulls(threads) > 0) {
        throw std::runtime_error{std::string{"a heap ran out in blocks of "} + next.name};
      }
      frees.push_back(gpu.run(threads, free_each<heap_type>, heap, gpu.blocks.data()));
    }
    std::printf(" %10.3f %8.3f", median({allocates.begin() + 1, allocates.end()}),
                median({frees.begin() + 1, frees.end()}));
  };
  std::puts("16,384 threads, ms\nsize       malloc     free    vramkit     free");
  for (const size_case& next : size_cases) {
    std::printf("%-6s", next.name);
    time(built_in_heap{}, next);
    time(allocator.ref(gpu.stream), next);
    std::puts("");
  }
}

}  // namespace

int main(int argc, char** argv) {
  const std::map<std::string, std::function<void(rig&)>> cases{
      {"speed", speed},   {"tight", tight}, {"growth", growth},
      {"usable", usable}, {"idle", idle},   {"built-in", built_in}};
  std::vector<std::string> chosen{"speed", "tight", "growth", "usable", "idle", "built-in"};
  CLI::App app{"Measures vramkit's kernel allocator"};
  app.add_option("cases", chosen, "By default all")->check(CLI::IsMember(cases));
  app.add_option("--rounds", rounds, "Timed rounds")->check(CLI::Range(1U, 10000U));
  CLI11_PARSE(app, argc, argv);
  try {
    vramkit::reserve_device_heap(1_GiB);
    must(cudaFree(nullptr));
    preload(allocate_each<kernel_allocator_ref>, free_each<kernel_allocator_ref>);
    rig gpu;
    for (const std::string& name : chosen) {
      cases.at(name)(gpu);
      static_cast<void>(std::fflush(stdout));
    }
  } catch (const std::exception& failure) {
    static_cast<void>(std::fprintf(stderr, "%s\n", failure.what()));
    return 2;
  }
  return misses == 0 ? 0 : 1;
}
