// A CUDA program that a test steers. It does what each line of its input says, and answers with a
// line that begins with the driver's result.

#include "library.hpp"
#include "ways.hpp"

#include <vramkit/pool.hpp>
#include <vramkit/report.hpp>
#include <vramkit_sim/sim.hpp>

#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <future>
#include <iostream>
#include <memory>
#include <sstream>
#include <thread>
#include <vector>

namespace vramkit_sim {
// NOLINTBEGIN(readability-redundant-declaration): a real driver does not have them
[[gnu::weak]] void configure_nvml(const nvml_config& config);
[[gnu::weak]] std::uint64_t calls(std::string_view function);
[[gnu::weak]] void before_call(std::string_view function, std::function<void()> hook);
[[gnu::weak]] void set_neighbour(unsigned pid, std::size_t bytes, int device);
// NOLINTEND(readability-redundant-declaration)
}  // namespace vramkit_sim

namespace actor {
namespace {

// The tests look for these names in the explanation.
[[gnu::noinline]] block make_table(std::size_t bytes) {
  CUdeviceptr address = 0;
  must(cuMemAlloc(&address, bytes));
  return freed_plainly(address);
}

class script {
 public:
  /// Returns what follows the result.
  std::string play(const std::string& line) {
    words_ = std::istringstream{line};
    answer_ = {};
    const std::string verb = word();
    if (!(steer_process(verb) || use_memory(verb) || ask(verb) || share(verb) ||
          steer_simulation(verb))) {
      throw std::invalid_argument{"there is no step " + line};
    }
    return answer_.str();
  }

 private:
  std::string word() {
    std::string next;
    words_ >> next;
    return next;
  }
  std::string rest() {
    std::string text;
    std::getline(words_, text);
    return text;
  }
  std::size_t number() { return std::stoull(word()); }
  block& named_block() { return blocks_.at(number()); }

  void keep(block made) {
    answer_ << blocks_.size() << ' ' << made.address;
    blocks_.push_back(std::move(made));
  }

  bool steer_process(const std::string& verb) {
    if (verb == "start") {
      route() = word();
      must(cuInit(0));
      VRAMKIT_CALL(cuDevicePrimaryCtxRetain, &context_, 0);
      must(cuCtxSetCurrent(context_));
    } else if (verb == "reset") {
      VRAMKIT_CALL(cuDevicePrimaryCtxReset, 0);
    } else if (verb == "race") {
      race();
    } else if (verb == "two-contexts") {
      launch_in_two_contexts(number());
    } else if (verb == "sync") {
      must(cuCtxSynchronize());
    } else if (verb == "fork") {
      fork_idler();
    } else if (verb == "in-thread") {
      must(play_in_thread(context_, rest()));
    } else {
      return false;
    }
    return true;
  }

  /// Steps with semicolons between them, up to the first that fails.
  static CUresult play_in_thread(CUcontext context, const std::string& steps) {
    CUresult result = CUDA_SUCCESS;
    std::thread{[&] {
      script other;
      other.context_ = context;
      std::istringstream lines{steps};
      try {
        must(cuCtxSetCurrent(context));
        for (std::string line; std::getline(lines, line, ';');) {
          other.play(line);
        }
      } catch (const failure& failed) {
        result = failed.result;
      }
    }}.join();
    return result;
  }

  /// Eight threads create the context at once, and launch one kernel with a frame of that size.
  void race() {
    const std::size_t frame_bytes = number();
    must(cuInit(0));
    std::array<std::future<void>, 8> threads;
    for (std::future<void>& next : threads) {
      next = std::async(std::launch::async, [=] {
        CUcontext context = nullptr;
        must(cuDevicePrimaryCtxRetain(&context, 0));
        must(cuCtxSetCurrent(context));
        launch(load_with_frame(frame_bytes));
      });
    }
    for (std::future<void>& next : threads) {
      next.get();
    }
  }

  /// As a data loader's worker, which never calls CUDA. It ends when it is killed.
  void fork_idler() {
    const pid_t child = fork();
    if (child == 0) {
      alarm(60);
      pause();
      std::_Exit(0);
    }
    answer_ << child;
  }

  bool use_memory(const std::string& verb) {
    if (verb == "take") {
      const std::string way = word();
      keep(take(way, number()));
    } else if (verb == "table") {
      keep(make_table(number()));
    } else if (verb == "workspace") {
      must(take_workspace(number()));
    } else if (verb == "free") {
      named_block().free();
    } else if (verb == "free-in-capture") {
      capture(named_block().free);
    } else if (verb == "trim-graphs") {
      must(cuDeviceGraphMemTrim(0));
    } else if (verb == "passing-code") {
      CUmodule code = nullptr;
      must(cuModuleLoadData(&code, ptx_of(table_of(number()), "").c_str()));
      must(cuModuleUnload(code));
    } else if (verb == "malloc") {
      launch(load_with_malloc());
    } else if (verb == "assert") {
      launch(load_with_assert());
    } else if (verb == "abandon-capture") {
      CUstream stream = nullptr;
      must(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
      must(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
      must(cuStreamDestroy(stream));
    } else if (verb == "stream") {
      CUstream stream = nullptr;
      VRAMKIT_CALL(cuStreamCreate, &stream, 0);
    } else if (verb == "write") {
      const CUdeviceptr address = named_block().address;
      const auto value = static_cast<unsigned>(number());
      must(cuMemsetD32Async(address, value, 1, own_stream()));
    } else if (verb == "idle-pool") {
      const std::size_t bytes = number();
      pool_ = vramkit::pool::create({});
      pool_->deallocate(own_stream(), pool_->allocate(own_stream(), bytes), bytes);
      must(cuStreamSynchronize(own_stream()));
    } else if (verb == "flicker-beside-streams") {
      flicker_beside_streams();
    } else if (verb == "churn" || verb == "flicker") {
      churn(verb == "churn" ? 8 : 1);
    } else {
      return false;
    }
    return true;
  }

  /// Threads, rounds and bytes. Each thread keeps up to `most_kept` blocks. Answers with the
  /// refusals.
  void churn(std::size_t most_kept) {
    std::vector<std::thread> threads(number());
    const std::size_t rounds = number();
    const std::size_t bytes = number();
    std::atomic<int> refusals{0};
    for (std::thread& next : threads) {
      next = std::thread{[&] {
        must(cuCtxSetCurrent(context_));
        std::vector<CUdeviceptr> kept(most_kept);
        for (std::size_t round = 0; round < rounds + kept.size(); ++round) {
          CUdeviceptr& slot = kept.at(round % kept.size());
          must(cuMemFree(std::exchange(slot, 0)));
          refusals += round < rounds && cuMemAlloc(&slot, bytes) != CUDA_SUCCESS ? 1 : 0;
        }
      }};
    }
    for (std::thread& next : threads) {
      next.join();
    }
    answer_ << refusals;
  }

  void flicker_beside_streams() {
    auto flickering = std::async(std::launch::async, [&] { churn(1); });
    while (flickering.wait_for(std::chrono::seconds{0}) != std::future_status::ready) {
      CUstream stream = nullptr;
      must(cuStreamCreate(&stream, 0));
      must(cuStreamDestroy(stream));
    }
  }

  bool ask(const std::string& verb) {
    std::size_t first = 0;
    std::size_t second = 0;
    std::size_t third = 0;
    if (verb == "row") {
      first = vramkit::report().process_bytes.value_or(0);
    } else if (verb == "pid") {
      first = static_cast<std::size_t>(getpid());
    } else if (verb == "next-symbol") {
      first = finds_no_later_self() ? 1 : 0;
    } else if (verb == "info") {
      VRAMKIT_CALL(cuMemGetInfo, &first, &second);
      VRAMKIT_CALL(cuDeviceTotalMem, &third, 0);
    } else if (verb == "range") {
      const CUdeviceptr inside = named_block().address + 1;
      CUdeviceptr start = 0;
      must(cuMemGetAddressRange(&start, &second, inside));
      must(cuPointerGetAttribute(&third, CU_POINTER_ATTRIBUTE_RANGE_SIZE, inside));
      first = start;
    } else if (verb == "read" || verb == "peek") {
      must(verb == "read" ? cuCtxSynchronize() : CUDA_SUCCESS);
      must(cuMemcpyDtoH(&first, named_block().address, sizeof(unsigned)));
    } else {
      return false;
    }
    answer_ << first << ' ' << second << ' ' << third;
    return true;
  }

  bool steer_simulation(const std::string& verb) {
    must(vramkit_sim::configure_nvml != nullptr ? CUDA_SUCCESS : CUDA_ERROR_NOT_SUPPORTED);
    if (verb == "lose-row") {
      vramkit_sim::nvml_config without_rows;
      without_rows.row = vramkit_sim::own_row::not_available;
      vramkit_sim::configure_nvml(without_rows);
    } else if (verb == "readings") {
      answer_ << vramkit_sim::calls("nvmlDeviceGetComputeRunningProcesses_v3");
    } else if (verb == "neighbour") {
      vramkit_sim::set_neighbour(77, number());
    } else if (verb == "overlap") {
      allocate_during_a_reading(number());
    } else if (verb == "sync-in-next-reading") {
      // It is asked between the async pool and the row.
      before_next_call("cuDeviceGetGraphMemAttribute", [] { must(cuCtxSynchronize()); });
    } else if (verb == "during-next") {
      const std::string function = word();
      before_next_call(function,
                       [context = context_, steps = rest()] { play_in_thread(context, steps); });
    } else {
      return false;
    }
    return true;
  }

  static void before_next_call(const std::string& function, std::function<void()> hook) {
    const auto has_run = std::make_shared<std::atomic<bool>>();
    vramkit_sim::before_call(function, [has_run, hook = std::move(hook)] {
      if (!has_run->exchange(true)) {
        hook();
      }
    });
  }

  /// Another thread's block arrives when this one has begun to read the row, and not yet got it.
  void allocate_during_a_reading(std::size_t bytes) {
    std::promise<void> has_entered;
    std::promise<void> may_go_on;
    vramkit_sim::before_call("cuMemAlloc", [&, own = std::this_thread::get_id()] {
      if (std::this_thread::get_id() != own) {
        has_entered.set_value();
        may_go_on.get_future().wait();
      } else {
        before_next_call("cuCtxGetLimit", [&] {
          may_go_on.set_value();
          std::this_thread::sleep_for(std::chrono::milliseconds{100});
        });
      }
    });
    std::thread other{[&] {
      must(cuCtxSetCurrent(context_));
      make_table(bytes);
    }};
    has_entered.get_future().wait();
    make_table(1000);
    other.join();
    vramkit_sim::before_call("cuMemAlloc", {});
    vramkit_sim::before_call("cuCtxGetLimit", {});
  }

  /// A handle is written as a number for each byte.
  bool share(const std::string& verb) {
    CUipcMemHandle handle{};
    if (verb == "export") {
      must(cuCtxSynchronize());
      must(cuIpcGetMemHandle(&handle, named_block().address));
      for (const char byte : handle.reserved) {
        answer_ << +static_cast<unsigned char>(byte) << ' ';
      }
    } else if (verb == "import") {
      for (char& byte : handle.reserved) {
        byte = static_cast<char>(number());
      }
      CUdeviceptr address = 0;
      must(cuIpcOpenMemHandle(&address, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
      keep({address, [=] { must(cuIpcCloseMemHandle(address)); }});
    } else {
      return false;
    }
    return true;
  }

  std::istringstream words_;
  std::ostringstream answer_;
  CUcontext context_ = nullptr;
  std::vector<block> blocks_;
  std::optional<vramkit::pool> pool_;
};

}  // namespace
}  // namespace actor

int main() {
  actor::script steps;
  for (std::string line; std::getline(std::cin, line);) {
    try {
      const std::string answer = steps.play(line);
      std::cout << "0 " << answer << '\n' << std::flush;
    } catch (const actor::failure& failed) {
      std::cout << failed.result << '\n' << std::flush;
    } catch (const std::exception& broken) {
      std::cerr << broken.what() << '\n';
      return EXIT_FAILURE;
    }
  }
}
