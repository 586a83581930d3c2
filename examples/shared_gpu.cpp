// A good neighbour: picks the emptiest card, stays within a third of it, and gives memory back.
#include <vramkit/vramkit.hpp>

#include <cstddef>
#include <iostream>
#include <stdexcept>
#include <vector>

#include "run_example.hpp"

using namespace vramkit::literals;

namespace {

void share_a_card() {
  const int device = vramkit::emptiest_device();
  const std::size_t limit = *vramkit::set_process_limit(vramkit::fraction_of_total{0.333}, device);
  std::cout << "Using device " << device << ", and at most " << limit / 1_MiB << " MiB of it\n";

  const vramkit::stream stream{device};
  const vramkit::pool pool = vramkit::default_pool(device);
  std::vector<vramkit::device_buffer<std::byte>> buffers;
  try {
    for (;;) {
      buffers.emplace_back(32_MiB, stream, pool);
    }
  } catch (const vramkit::out_of_memory& refusal) {
    std::cout << "\n== Refused after " << buffers.size() << " buffers\n"
              << refusal.what() << "\n\n";
  }
  const vramkit::memory_report full = vramkit::report(device);
  std::cout << full;
  if (full.process_bytes > limit) {
    throw std::runtime_error{"the process is over its limit"};
  }

  buffers.clear();
  const std::size_t returned = pool.synchronize_and_trim();
  std::cout << "\n== Gave " << returned / 1_MiB << " MiB back\n" << vramkit::report(device);
}

}  // namespace

int main() { return run_example(share_a_card); }
