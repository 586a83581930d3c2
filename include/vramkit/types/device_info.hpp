#pragma once

#include <vramkit/types/card_memory.hpp>
#include <vramkit/types/process_memory.hpp>

#include <optional>
#include <string>
#include <vector>

VRAMKIT_NAMESPACE_BEGIN

/// A card or MIG slice and what runs on it, as nvidia-smi shows them.
struct device_info {
  /// CUDA's number for it, which need not be nvidia-smi's.
  int device = 0;
  std::string name;
  std::string uuid;
  std::string pci_address;
  int compute_major = 0;
  int compute_minor = 0;
  int multiprocessors = 0;
  /// How many threads the whole device can hold at once.
  int resident_threads = 0;

  card_memory memory;
  std::optional<unsigned> utilization_percent;
  /// This process too, if it has a context there. Largest first.
  std::vector<process_memory> processes;
  /// Why figures are absent.
  std::vector<std::string> notes;
};

VRAMKIT_NAMESPACE_END
