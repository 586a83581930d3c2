// Chooses the largest batch that fits beside a model, without provoking an error to find it.
#include <vramkit/vramkit.hpp>

#include <cstddef>
#include <iostream>
#include <stdexcept>

#include "run_example.hpp"

using namespace vramkit::literals;

namespace {

constexpr std::size_t model_floats = 100'000'000;
constexpr std::size_t floats_per_image = std::size_t{3} * 1024 * 1024;

void choose_batch_sizes() {
  const vramkit::stream stream;
  const auto model = vramkit::device_buffer<float>::filled(model_floats, 0.F, stream);

  for (const std::size_t asked : {2_GiB, 3_GiB, 1536_MiB}) {
    const std::size_t limit = *vramkit::set_process_limit(asked);
    const std::size_t available = vramkit::default_pool().available_bytes();
    const std::size_t images = available / (floats_per_image * sizeof(float));
    {
      const auto batch =
          vramkit::device_buffer<float>::filled(images * floats_per_image, 1.F, stream);
      const auto row = vramkit::report().process_bytes;
      std::cout << "Under " << limit / 1_MiB << " MiB, " << available / 1_MiB
                << " MiB is available: a batch of " << images << " images";
      if (row) {
        std::cout << ", with which nvidia-smi shows " << *row / 1_MiB << " MiB";
      }
      std::cout << '\n';
      if (images > 0 && row > limit) {
        throw std::runtime_error{"the batch took the process over its limit"};
      }
    }
    vramkit::default_pool().synchronize_and_trim();
  }
}

}  // namespace

int main() { return run_example(choose_batch_sizes); }
