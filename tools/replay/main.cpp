#include "replay/replayer.hpp"
#include "replay/simulation.hpp"
#include "replay/summary.hpp"
#include "trace/trace.hpp"

#include <vramkit/detail/parse_size.hpp>
#include <vramkit/pool.hpp>

#include <CLI/CLI.hpp>

#include <exception>
#include <iostream>
#include <stdexcept>
#include <string>
#include <string_view>

namespace {

using namespace vramkit::literals;
using namespace vramkit_tools;

constexpr int exit_out_of_memory = 1;
constexpr int exit_error = 2;

struct arguments {
  std::string path;
  vramkit::memory_limit limit;
  bool simulate = false;
  bool json = false;
};

void simulate_card(trace& log, const vramkit::memory_limit& limit) {
  const bool is_share = limit.bytes_of(0) != limit.bytes_of(1024_GiB);
  if (is_share) {
    log.notes.push_back("--limit is a share of the simulated card, which has " +
                        vramkit::detail::format_bytes(start_simulation(0)));
    return;
  }
  // So roomy that the pool never acts as it does on a card that is nearly full.
  constexpr std::size_t bytes_per_stream = 4_MiB;
  start_simulation(vramkit::detail::round_up(
      4 * log.peak_requested_bytes + log.stream_count * bytes_per_stream + 4_GiB, 1_GiB));
}

int replay(const arguments& args) {
  vramkit::pool_options options;
  options.limit = args.limit;
  replay_summary summary;
  summary.path = args.path;
  summary.simulated = args.simulate;
  summary.log = read_trace(args.path);
  if (args.simulate) {
    simulate_card(summary.log, options.limit);
  }
  const auto pool = vramkit::pool::create(options);
  summary.failure = replayer{summary.log, pool}.run_pass();
  summary.stats = pool.stats();

  (args.json ? print_json : print_text)(std::cout, summary);
  if (!std::cout.flush()) {
    throw std::runtime_error{"cannot write to standard output"};
  }
  if (summary.failure) {
    std::cerr << "vramkit-replay: " << args.path << ": line " << summary.failure->line << ": "
              << summary.failure->message << '\n';
    return exit_out_of_memory;
  }
  return 0;
}

int fail(std::string_view message) {
  constexpr std::string_view library_prefix = "vramkit: ";
  if (message.substr(0, library_prefix.size()) == library_prefix) {
    message.remove_prefix(library_prefix.size());
  }
  std::cerr << "vramkit-replay: " << message << '\n';
  return exit_error;
}

}  // namespace

int main(int argc, char** argv) {
  arguments args;
  CLI::App app{"Replays an allocation log on a vramkit pool, and says how much memory it needs.",
               "vramkit-replay"};
  app.add_option("TRACE", args.path, "A CSV log in RMM's format, plain or gzipped")->required();
  app.add_flag("--simulate", args.simulate, "Use the simulated driver: needs no GPU");
  app.add_option_function<std::string>(
         "--limit",
         [&](const std::string& text) {
           args.limit = vramkit::detail::parse_size(text, "--limit");
         },
         "The most that the pool may hold: 4GiB, 1.5G, 33%")
      ->type_name("SIZE");
  app.add_flag("--json", args.json, "Print the result as JSON");
  try {
    app.parse(argc, argv);
    return replay(args);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : exit_error;
  } catch (const trace_error& error) {
    return fail(args.path + ": " + error.what());
  } catch (const vramkit::error& error) {
    const bool no_gpu = error.cause() == vramkit::error_cause::no_driver ||
                        error.cause() == vramkit::error_cause::no_device;
    return fail(std::string{error.what()} + (no_gpu ? ". --simulate needs no GPU" : ""));
  } catch (const std::exception& error) {
    return fail(error.what());
  }
}
