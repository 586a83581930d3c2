// Sets a limit, reserves the in-kernel heap, sorts with Thrust from the pool, frees and trims.
#include <vramkit/interop/thrust.hpp>
#include <vramkit/vramkit.hpp>

#include <thrust/sort.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <random>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "nvidia_smi.hpp"

using namespace vramkit::literals;

namespace {

constexpr int no_gpu_status = 77;

void show(const std::string& stage, bool simulated) {
  const auto report = vramkit::report();
  std::cout << "\n== " << stage << (simulated ? " (simulated)" : "") << '\n' << report;
  if (simulated) {
    return;
  }
  const auto text = [](auto mib) { return std::to_string(mib) + " MiB"; };
  const auto smi = nvidia_smi_mib();
  std::cout << "vramkit says " << (report.process_bytes ? text(*report.process_bytes / 1_MiB) : "?")
            << ", nvidia-smi " << (smi ? "says " + text(*smi) : "has no figure for this process")
            << '\n';
}

std::vector<std::uint32_t> random_keys(std::size_t bytes) {
  std::vector<std::uint32_t> keys(bytes / sizeof(std::uint32_t));
  std::generate(keys.begin(), keys.end(), std::minstd_rand{});
  return keys;
}

void run(bool simulated) {
  vramkit::set_process_limit(vramkit::fraction_of_total{0.333});
  const auto pool = vramkit::default_pool();
  const vramkit::stream stream;
  show("Limited to a third of the card; the pool holds nothing until asked", simulated);

  const auto heap = vramkit::reserve_device_heap(128_MiB);
  show("Reserved " + std::to_string(heap.granted_bytes / 1_MiB) + " MiB for malloc in kernels",
       simulated);

  {
    auto keys = vramkit::device_buffer<std::uint32_t>::from_host(random_keys(64_MiB), stream);
    show("Uploaded 64 MiB of keys", simulated);

    if (simulated) {
      std::cout << "\n== The sort is left out: the simulated driver runs no kernels\n";
    } else {
      thrust::sort(vramkit::exec_policy(stream), keys.data(), keys.data() + keys.size());
      const auto sorted = keys.to_host();
      if (!std::is_sorted(sorted.begin(), sorted.end())) {
        throw std::runtime_error{"the keys came back unsorted"};
      }
      show("Sorted with Thrust, whose temporary storage is now idle in the pool", simulated);
    }
  }
  show("Freed the keys; the pool keeps its pages for reuse", simulated);

  pool.synchronize_and_trim();
  show("Trimmed; the driver has the pages back", simulated);
}

}  // namespace

int main(int argc, char** argv) {
  const bool simulated = argc == 2 && argv[1] == std::string_view{"--simulated"};
  if (argc > 1 && !simulated) {
    std::cerr << "usage: quick_start [--simulated]\n";
    return EXIT_FAILURE;
  }
  try {
    run(simulated);
    return EXIT_SUCCESS;
  } catch (const vramkit::error& error) {
    std::cerr << error.what() << '\n';
    const bool no_gpu = error.cause() == vramkit::error_cause::no_driver ||
                        error.cause() == vramkit::error_cause::no_device;
    return no_gpu ? no_gpu_status : EXIT_FAILURE;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return EXIT_FAILURE;
  }
}
