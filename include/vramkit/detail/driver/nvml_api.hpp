#pragma once

#include <vramkit/detail/process_wide.hpp>

#include <dlfcn.h>

#include <cstdint>
#include <initializer_list>
#include <string>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

// Some toolkits have no nvml.h, so the little of its binary interface that is used stands here.
using nvml_result = int;
using nvml_handle = void*;

inline constexpr nvml_result nvml_success = 0;
inline constexpr nvml_result nvml_insufficient_size = 7;
inline constexpr nvml_result nvml_function_not_found = 13;
inline constexpr std::uint64_t nvml_not_available = UINT64_MAX;

struct nvml_memory_v1 {
  std::uint64_t total = 0;
  std::uint64_t free = 0;
  std::uint64_t used = 0;
};

struct nvml_memory_v2 {
  unsigned version = sizeof(nvml_memory_v2) | (2U << 24U);
  std::uint64_t total = 0;
  std::uint64_t reserved = 0;
  std::uint64_t free = 0;
  std::uint64_t used = 0;
};

struct nvml_utilization {
  unsigned gpu = 0;
  unsigned memory = 0;
};

/// A function that this driver's NVML may lack, in which case calling it fails like any other call.
template <class... Arguments>
class nvml_function {
 public:
  /// Takes the first of the symbols that exists. `library` may be null.
  nvml_function(void* library, std::initializer_list<const char*> symbols) {
    for (const char* symbol : symbols) {
      if (library != nullptr && address_ == nullptr) {
        address_ = reinterpret_cast<decltype(address_)>(dlsym(library, symbol));
      }
    }
  }

  nvml_result operator()(Arguments... arguments) const {
    return address_ == nullptr ? nvml_function_not_found : address_(arguments...);
  }

 private:
  nvml_result (*address_)(Arguments...) = nullptr;
};

using nvml_list_function = nvml_function<nvml_handle, unsigned*, void*>;

[[gnu::cold]] inline std::string describe_nvml_result(nvml_result result) {
  switch (result) {
    case 3:
      return "not supported";
    case 4:
      return "no permission";
    case 6:
      return "not found";
    case nvml_insufficient_size:
      return "the list keeps growing";
    case 9:
      return "the driver is not loaded";
    case nvml_function_not_found:
      return "this NVML lacks the call";
    case 18:
      return "its version is not the driver's";
    default:
      return "NVML error " + std::to_string(result);
  }
}

/// One for the process, which never changes once it is made.
struct nvml_api {
  static constexpr const char* process_key = "nvml";

  [[gnu::cold]] nvml_api() {
    if (library == nullptr) {
      // NOLINTNEXTLINE(concurrency-mt-unsafe): glibc keeps the message per thread
      failure = std::string{"NVML cannot be loaded: "} + dlerror();
    } else if (const nvml_result result = init(); result != nvml_success) {
      failure = "NVML does not start: " + describe_nvml_result(result);
    }
  }

  /// Why NVML cannot be used; empty if it can.
  std::string failure;
  void* library = dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL);
  nvml_function<> init{library, {"nvmlInit_v2"}};
  nvml_function<unsigned, nvml_handle*> handle_by_index{library, {"nvmlDeviceGetHandleByIndex_v2"}};
  nvml_function<const char*, nvml_handle*> handle_by_uuid{library, {"nvmlDeviceGetHandleByUUID"}};
  nvml_function<nvml_handle, char*, unsigned> uuid{library, {"nvmlDeviceGetUUID"}};
  nvml_function<nvml_handle, nvml_memory_v1*> memory_v1{library, {"nvmlDeviceGetMemoryInfo"}};
  nvml_function<nvml_handle, nvml_memory_v2*> memory_v2{library, {"nvmlDeviceGetMemoryInfo_v2"}};
  nvml_function<nvml_handle, nvml_utilization*> utilization{library,
                                                            {"nvmlDeviceGetUtilizationRates"}};
  nvml_list_function compute_processes{
      library,
      {"nvmlDeviceGetComputeRunningProcesses_v3", "nvmlDeviceGetComputeRunningProcesses_v2"}};
  nvml_list_function graphics_processes{
      library,
      {"nvmlDeviceGetGraphicsRunningProcesses_v3", "nvmlDeviceGetGraphicsRunningProcesses_v2"}};
  nvml_list_function mps_processes{
      library,
      {"nvmlDeviceGetMPSComputeRunningProcesses_v3", "nvmlDeviceGetMPSComputeRunningProcesses_v2"}};
};

/// Loads and starts NVML at first use.
inline const nvml_api& nvml() { return process_wide<nvml_api>(); }

}  // namespace detail
VRAMKIT_NAMESPACE_END
