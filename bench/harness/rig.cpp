#include "harness/rig.hpp"

#include <vramkit/detail/driver/check.hpp>
#include <vramkit/detail/driver/nvml_device.hpp>

#include <malloc.h>
#include <unistd.h>

#include <array>
#include <fstream>
#include <stdexcept>

namespace vramkit_bench {

using vramkit::detail::check;
using vramkit::detail::cuda;

void enter_context() {
  static auto* const context = [] {
    CUcontext primary = nullptr;
    check(cuda().primary_context_retain(&primary, 0), "creating the context");
    return primary;
  }();
  check(cuda().context_push(context), "entering the context");
}

std::vector<cudaStream_t> shared_streams(std::size_t count) {
  static std::vector<cudaStream_t> streams;
  while (streams.size() < count) {
    check(cuda().stream_create(&streams.emplace_back(), CU_STREAM_NON_BLOCKING),
          "creating a stream");
  }
  return {streams.begin(), streams.begin() + static_cast<std::ptrdiff_t>(count)};
}

void synchronize_device() { check(cuda().context_synchronize(), "waiting for the device"); }

std::size_t process_device_bytes() {
  static const vramkit::detail::nvml_device device{0};
  const auto rows = device.processes(vramkit::detail::process_list::compute);
  if (!rows.value) {
    throw std::runtime_error{rows.reason};
  }
  // A container may hide our id, but this process has a context, so a lone row is its own.
  const auto bytes = rows.value->size() == 1 ? rows.value->front().bytes
                                             : vramkit::detail::bytes_of_pid(
                                                   *rows.value, static_cast<unsigned>(getpid()));
  if (!bytes) {
    throw std::runtime_error{"NVML has no figure for this process among its " +
                             std::to_string(rows.value->size()) + " rows"};
  }
  return *bytes;
}

host_memory measure_host_memory() {
  malloc_trim(0);
  std::size_t total_pages = 0;
  std::size_t resident_pages = 0;
  std::ifstream{"/proc/self/statm"} >> total_pages >> resident_pages;
  const auto heap = mallinfo2();
  return {heap.uordblks + heap.hblkhd, resident_pages * static_cast<std::size_t>(getpagesize())};
}

std::string device_name() {
  std::array<char, 256> name{};
  check(cuda().device_name(name.data(), static_cast<int>(name.size()), 0), "naming the device");
  return name.data();
}

}  // namespace vramkit_bench
