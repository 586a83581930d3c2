// Prints every CUDA device and the processes on it, in nvidia-smi's figures.
#include <vramkit/detail/driver/nvml_device.hpp>
#include <vramkit/devices.hpp>

#include <cstddef>
#include <cstdlib>
#include <exception>
#include <iostream>
#include <map>
#include <optional>
#include <string>

namespace {

using namespace vramkit::literals;

/// Rounded up, as nvidia-smi does.
std::string mib(std::optional<std::size_t> bytes) {
  return bytes ? std::to_string((*bytes + 1_MiB - 1) / 1_MiB) : "n/a";
}

/// By UUID. Starting CUDA takes a few MiB of an idle card, which nvidia-smi does not show once this
/// program has ended.
std::map<std::string, vramkit::card_memory> memory_before_cuda_starts() {
  std::map<std::string, vramkit::card_memory> cards;
  for (unsigned index = 0; const auto card = vramkit::detail::nvml_device::at_index(index);
       ++index) {
    if (const auto memory = card->memory().value) {
      cards.emplace(card->uuid(), *memory);
    }
  }
  return cards;
}

void print(const vramkit::device_info& info) {
  const vramkit::card_memory& memory = info.memory;
  const bool with_reserved = memory.source == vramkit::card_source::nvml_v1;
  std::cout << "device " << info.device << ": " << info.name << '\n'
            << "  " << info.uuid << " at " << info.pci_address << '\n'
            << "  compute capability " << info.compute_major << '.' << info.compute_minor << ", "
            << info.multiprocessors << " multiprocessors, " << info.resident_threads
            << " resident threads\n"
            << "  MiB: " << mib(memory.total_bytes) << " total, " << mib(memory.reserved_bytes)
            << " reserved, " << mib(memory.used_bytes)
            << (with_reserved ? " used (including reserved memory), " : " used, ")
            << mib(memory.free_bytes) << " free"
            << (memory.source == vramkit::card_source::cuda ? ", as CUDA sees it\n" : "\n")
            << "  utilisation: "
            << (info.utilization_percent ? std::to_string(*info.utilization_percent) + '%' : "n/a")
            << '\n';
  for (const vramkit::process_memory& process : info.processes) {
    std::cout << "  process " << process.pid << ": " << mib(process.bytes)
              << (process.bytes ? " MiB\n" : "\n");
  }
  for (const std::string& note : info.notes) {
    std::cout << "  n/a: " << note << '\n';
  }
}

}  // namespace

int main(int argc, char** /*argv*/) {
  if (argc > 1) {
    std::cerr << "usage: vramkit-smi\nPrints every CUDA device and the processes on it.\n";
    return EXIT_FAILURE;
  }
  try {
    const auto undisturbed = memory_before_cuda_starts();
    for (vramkit::device_info& info : vramkit::devices()) {
      if (const auto known = undisturbed.find(info.uuid); known != undisturbed.end()) {
        info.memory = known->second;
      }
      print(info);
    }
    return std::cout.flush() ? EXIT_SUCCESS : EXIT_FAILURE;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return EXIT_FAILURE;
  }
}
