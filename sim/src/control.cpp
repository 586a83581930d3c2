// The functions of sim.hpp.

#include "driver.hpp"

#include <dlfcn.h>

#include <bitset>
#include <stdexcept>
#include <utility>

namespace vramkit_sim {
namespace {

using detail::call_counter;
using detail::machine;

constexpr std::size_t most_devices = 64;

template <class Body>
auto steer(Body body) {
  const detail::call_scope scope;
  machine& sim = scope.sim();
  try {
    return body(sim);
  } catch (const detail::refusal& refused) {
    if (refused.objected) {
      return decltype(body(sim))();
    }
    const char* name = "an error";
    cuGetErrorName(refused.result, &name);
    throw std::logic_error{std::string{"the simulated driver answers "} + name};
  }
}

/// Takes the loader's lock, so the machine's must not be held.
bool is_exported(const std::string& function) {
  const char* file = function.rfind("nvml", 0) == 0 ? "libnvidia-ml.so.1" : "libcuda.so.1";
  void* library = dlopen(file, RTLD_NOW | RTLD_NOLOAD);
  if (library == nullptr) {
    return false;
  }
  bool found = false;
  for (const char* version : {"", "_v2", "_v3"}) {
    found = found || dlsym(library, (function + version).c_str()) != nullptr;
  }
  dlclose(library);
  return found;
}

call_counter& known_function(std::string_view function) {
  const std::string name{detail::without_version(function)};
  if (!steer([&](machine& sim) { return sim.functions.count(name) != 0; }) && !is_exported(name)) {
    throw std::invalid_argument{"the simulated driver has no function " + name};
  }
  return *steer([&](machine& sim) { return &counter_of(sim, name); });
}

void plan_failure(call_counter& counter, std::uint64_t nth, int result, std::uint64_t times) {
  if (nth == 0) {
    throw std::invalid_argument{"calls are counted from 1"};
  }
  steer([&](machine&) {
    counter = {counter.calls, counter.calls + nth, times, result, counter.hook};
  });
}

void touch(CUstream stream, const void* address, std::size_t bytes, detail::access_kind kind) {
  steer([&](machine& sim) {
    sim.order.advance_time();
    queue_access(sim, find_stream(sim, stream), reinterpret_cast<CUdeviceptr>(address), bytes,
                 kind);
  });
}

std::uint64_t close_gate(CUstream stream) {
  return steer([&](machine& sim) {
    detail::stream& target = find_stream(sim, stream);
    const detail::mark closed = sim.order.close_gate();
    target.clock.include(closed);
    add_to_context(target, closed);
    sim.gates.emplace(closed.tick, closed);
    return closed.tick;
  });
}

}  // namespace

void configure(const machine_config& config) {
  if (config.devices.size() > most_devices) {
    throw std::invalid_argument{"the simulated machine holds at most 64 devices"};
  }
  steer([&](machine& sim) {
    if (sim.initialized) {
      throw std::logic_error{"the simulated machine must be configured before cuInit"};
    }
    build_devices(sim, config);
  });
}

void set_progress(progress mode, std::uint64_t seed) {
  steer([&](machine& sim) { sim.order.set_progress(mode, seed); });
}

void finish(CUstream stream) {
  steer([&](machine& sim) { sim.order.finish(find_stream(sim, stream).clock); });
}

void finish_all() {
  steer([](machine& sim) { sim.order.finish_all(); });
}

gate::gate(CUstream stream) : id_{close_gate(stream)} {}

void gate::open() const noexcept {
  const detail::call_scope scope;
  machine& sim = scope.sim();
  if (const auto closed = sim.gates.extract(id_)) {
    sim.order.open_gate(closed.mapped());
    sim.gate_opened.notify_all();
  }
}

void read(CUstream stream, const void* address, std::size_t bytes) {
  touch(stream, address, bytes, detail::access_kind::read);
}

void write(CUstream stream, const void* address, std::size_t bytes) {
  touch(stream, address, bytes, detail::access_kind::write);
}

void collect_objections(bool collect) {
  steer([&](machine& sim) { sim.collecting = collect; });
}

std::vector<objection> take_objections() {
  return steer([](machine& sim) { return std::exchange(sim.objections, {}); });
}

void fail_call(std::string_view function, std::uint64_t nth, CUresult result, std::uint64_t times) {
  plan_failure(known_function(function), nth, static_cast<int>(result), times);
}

void before_call(std::string_view function, std::function<void()> hook) {
  call_counter& counter = known_function(function);
  steer([&](machine&) { counter.hook = std::move(hook); });
}

void fail_any_call(std::uint64_t nth, CUresult result, std::uint64_t times) {
  plan_failure(detail::the_machine().any_cuda, nth, static_cast<int>(result), times);
}

void fail_nvml_call(std::string_view function, std::uint64_t nth, int result, std::uint64_t times) {
  plan_failure(known_function(function), nth, result, times);
}

void fail_any_nvml_call(std::uint64_t nth, int result, std::uint64_t times) {
  plan_failure(detail::the_machine().any_nvml, nth, result, times);
}

void clear_failures() {
  steer([](machine& sim) {
    sim.any_cuda.failures = 0;
    sim.any_nvml.failures = 0;
    for (auto& [name, counter] : sim.functions) {
      counter.failures = 0;
    }
  });
}

std::string last_failed_call() {
  return steer([](machine& sim) { return sim.last_failed_call; });
}

std::uint64_t injected_failures() {
  return steer([](machine& sim) { return sim.injected_failures; });
}

void fault_kernel(int device, CUresult result) {
  steer([&](machine& sim) {
    detail::context& victim = *require_usable(find_device(sim, device)).primary;
    victim.fault = result;
    sim.order.observe(victim.all_work);  // none of it will touch memory any more
    sim.gate_opened.notify_all();
  });
}

std::uint64_t calls(std::string_view function) {
  const call_counter& counter = known_function(function);
  return steer([&](machine&) { return counter.calls; });
}

std::uint64_t calls() {
  return steer([](machine& sim) { return sim.any_cuda.calls; });
}

std::uint64_t blocking_calls() {
  return steer([](machine& sim) { return sim.blocking_calls; });
}

live_counts live() {
  return steer([](machine& sim) {
    live_counts counts = sim.live;
    counts.events = sim.events.size();
    counts.streams = sim.streams.size() - sim.free_stream_slots.size();
    counts.modules = sim.modules.size();
    counts.graphs = sim.graphs.size() + sim.executables.size();
    counts.user_objects = sim.user_objects.size() + sim.unreferenced.size();
    for (const auto& [start, memory] : sim.pinned) {
      counts.pinned_bytes += memory.size();
    }
    for (const detail::device& card : sim.devices) {
      counts.peer_links +=
          card.primary ? std::bitset<most_devices>{card.primary->peers}.count() : 0;
    }
    return counts;
  });
}

std::size_t process_bytes(int device) {
  return steer([&](machine& sim) { return find_device(sim, device).row_bytes; });
}

std::size_t peak_process_bytes(int device) {
  return steer([&](machine& sim) { return find_device(sim, device).peak_row_bytes; });
}

std::size_t free_bytes(int device) {
  return steer([&](machine& sim) { return free_on(sim, find_device(sim, device)); });
}

void change_process_bytes(std::ptrdiff_t bytes, int device) {
  steer([&](machine& sim) {
    detail::device& card = find_device(sim, device);
    if (bytes < 0 && static_cast<std::size_t>(-bytes) > card.row_bytes) {
      throw std::length_error{"the process's row cannot fall below zero"};
    }
    std::size_t row = card.row_bytes;
    recharge(sim, card, row, row + static_cast<std::size_t>(bytes));
  });
}

void set_neighbour(unsigned pid, std::size_t bytes, int device) {
  steer([&](machine& sim) {
    detail::device& card = find_device(sim, device);
    const auto found = card.neighbours.find(pid);
    const std::size_t held = found == card.neighbours.end() ? 0 : found->second;
    if (bytes > held + free_on(sim, card)) {
      throw std::length_error{"the card has no room for this neighbour"};
    }
    if (bytes == 0) {
      card.neighbours.erase(pid);
    } else {
      card.neighbours[pid] = bytes;
    }
  });
}

void configure_nvml(const nvml_config& config) {
  steer([&](machine& sim) { sim.nvml = config; });
}

}  // namespace vramkit_sim
