#pragma once

#include <vramkit/detail/bytes.hpp>
#include <vramkit/detail/driver/context.hpp>
#include <vramkit/detail/driver/nvml_device.hpp>
#include <vramkit/types/device_info.hpp>

#include <array>
#include <cstddef>
#include <string>
#include <utility>

// Nothing here creates a context.

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

[[gnu::cold]] inline std::string read_device_name(int device) {
  std::array<char, 256> name{};
  check(cuda().device_name(name.data(), name.size() - 1, device), "reading the device's name");
  return name.data();
}

/// Less than nvidia-smi's total by the reserved memory.
inline std::size_t read_cuda_total(int device) {
  std::size_t bytes = 0;
  check(cuda().device_total_bytes(&bytes, device), "reading the device's size");
  return bytes;
}

/// With a domain of eight digits, as in nvidia-smi.
inline std::string read_pci_address(int device) {
  std::array<char, 32> text{};
  check(cuda().device_pci_address(text.data(), text.size() - 1, device),
        "reading the device's PCI address");
  std::string address = text.data();
  return address.insert(0, subtract_or_zero(8, address.find(':')), '0');
}

[[gnu::cold]] inline device_info survey_device(int device) {
  const nvml_device card{device};
  device_info info;
  info.device = device;
  info.name = read_device_name(device);
  info.uuid = card.uuid();
  info.pci_address = read_pci_address(device);
  info.compute_major = device_attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
  info.compute_minor = device_attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  info.multiprocessors = device_attribute(device, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  info.resident_threads =
      info.multiprocessors *
      device_attribute(device, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR);

  const auto noted = [&](auto answer) {
    if (!answer.value && (info.notes.empty() || info.notes.back() != answer.reason)) {
      info.notes.push_back(std::move(answer.reason));
    }
    return std::move(answer.value);
  };
  info.memory.total_bytes = read_cuda_total(device);
  info.memory = noted(card.memory()).value_or(info.memory);
  info.utilization_percent = noted(card.utilization());
  info.processes = noted(card.processes(process_list::compute)).value_or(process_rows{});
  card.add_processes(process_list::graphics, info.processes);
  card.add_processes(process_list::mps_clients, info.processes);
  info.processes = largest_first(info.processes);
  return info;
}

}  // namespace detail
VRAMKIT_NAMESPACE_END
