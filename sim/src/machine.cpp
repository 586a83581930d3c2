// The machine's lifetime, its threads, its objections and each card's memory count.

#include "driver.hpp"

#include <pthread.h>

#include <cstdio>
#include <cstdlib>
#include <sstream>

namespace vramkit_sim::detail {
namespace {

thread_local bool in_call = false;
thread_local bool in_user_object_destructor = false;

void end_thread(void* state) {
  const std::unique_ptr<thread_state> thread{static_cast<thread_state*>(state)};
  const call_scope scope;
  machine& sim = scope.sim();
  for (device& card : sim.devices) {
    if (card.primary) {
      auto& streams = card.primary->per_thread;
      if (const auto found = streams.find(thread->id); found != streams.end()) {
        retire_stream(sim, found->second);
        streams.erase(found);
      }
    }
  }
}

machine* create_machine() {
  auto* sim = new machine;
  build_devices(*sim, {});
  sim->addresses.give(first_device_address, device_address_bytes);
  // A forked child must be able to read the counts, whatever other threads were doing.
  const auto unlock = [] { the_machine().mutex.unlock(); };
  pthread_atfork([] { the_machine().mutex.lock(); }, unlock, unlock);
  pthread_atfork(nullptr, nullptr,
                 [] { the_machine().forked_after_init = the_machine().initialized; });
  return sim;
}

CUuuid made_up_uuid(int ordinal) {
  CUuuid uuid{};
  std::memcpy(uuid.bytes, "\xa5simulated-card", sizeof uuid.bytes);
  uuid.bytes[sizeof uuid.bytes - 1] = static_cast<char>(ordinal);
  return uuid;
}

}  // namespace

machine& the_machine() {
  static machine* const sim = create_machine();  // never destroyed: destructors call at exit
  return *sim;
}

call_scope::call_scope() {
  in_call = true;  // first, since making the machine allocates
  sim_ = &the_machine();
  sim_->mutex.lock();
}

void run_unlocked(machine& sim, const std::function<void()>& hook) {
  const std::function<void()> kept = hook;  // another thread may replace it meanwhile
  sim.mutex.unlock();
  kept();
  in_call = true;
  sim.mutex.lock();
}

call_scope::~call_scope() {
  while (!in_user_object_destructor && !sim_->forked_after_init) {
    const std::optional<user_object> finished = take_finished_user_object(*sim_);
    if (!finished) {
      break;
    }
    sim_->mutex.unlock();
    in_call = false;
    in_user_object_destructor = true;
    finished->destroy(finished->data);
    in_user_object_destructor = false;
    in_call = true;
    sim_->mutex.lock();
  }
  sim_->mutex.unlock();
  in_call = false;
}

void refuse_forbidden_call(machine& sim, const char* name) {
  if (sim.forked_after_init) {
    object_and_refuse(
        sim, objection_kind::forbidden_call,
        std::string{name} + " is called in a forked child of a process that ran cuInit",
        CUDA_ERROR_NOT_INITIALIZED);
  }
  if (in_user_object_destructor) {
    object_and_refuse(sim, objection_kind::forbidden_call,
                      std::string{name} + " is called in a user object's destructor",
                      CUDA_ERROR_NOT_PERMITTED);
  }
}

void build_devices(machine& sim, const machine_config& config) {
  sim.reservable_bytes = config.reservable_bytes;
  sim.devices = std::vector<device>(config.devices.size());
  for (std::size_t index = 0; index < sim.devices.size(); ++index) {
    device& card = sim.devices[index];
    card.config = config.devices[index];
    card.ordinal = static_cast<int>(index);
    card.uuid = card.config.uuid.value_or(made_up_uuid(card.ordinal));
  }
}

thread_state& this_thread(machine& sim) {
  // A key's destructor runs after those of thread_local objects, which may still call the driver.
  static const pthread_key_t key = [] {
    pthread_key_t created{};
    pthread_key_create(&created, end_thread);
    return created;
  }();
  auto* state = static_cast<thread_state*>(pthread_getspecific(key));
  if (state == nullptr) {
    state = new thread_state;
    state->id = ++sim.last_id;
    pthread_setspecific(key, state);
  }
  return *state;
}

std::string_view without_version(std::string_view function) {
  return function.substr(0, function.find("_v"));
}

call_counter& counter_of(machine& sim, std::string_view function) {
  return sim.functions[std::string{without_version(function)}];
}

void object(machine& sim, objection_kind kind, const std::string& message) {
  if (!sim.collecting) {
    static_cast<void>(std::fprintf(stderr, "the simulated driver objects: %s\n", message.c_str()));
    std::abort();
  }
  sim.objections.push_back({kind, message});
}

void object_and_refuse(machine& sim, objection_kind kind, const std::string& message,
                       CUresult result) {
  object(sim, kind, message);
  throw refusal{result, true};
}

std::string describe_range(CUdeviceptr address, std::size_t bytes) {
  std::ostringstream text;
  text << bytes << " bytes at 0x" << std::hex << address;
  return text.str();
}

std::size_t free_on(const machine& sim, const device& card) {
  constexpr std::size_t in_no_row = 9 * mib;
  std::size_t used = in_no_row + card.row_bytes;
  for (const auto& [pid, held] : card.neighbours) {
    used += held;
  }
  used += sim.nvml.row == own_row::foreign_pid ? sim.nvml.stranger_bytes : 0;
  return card.config.total_bytes - std::min(card.config.total_bytes, used);
}

void charge(machine& sim, device& card, std::size_t bytes, CUresult no_room) {
  require(bytes <= (card.config.grants_any_size ? device_address_bytes : free_on(sim, card)),
          no_room);
  card.row_bytes += bytes;
  card.peak_row_bytes = std::max(card.peak_row_bytes, card.row_bytes);
}

void recharge(machine& sim, device& card, std::size_t& part, std::size_t bytes, CUresult no_room) {
  if (bytes > part) {
    charge(sim, card, bytes - part, no_room);
  } else {
    card.row_bytes -= part - bytes;
  }
  part = bytes;
}

}  // namespace vramkit_sim::detail

bool vramkit_sim::inside_driver() noexcept { return detail::in_call; }
