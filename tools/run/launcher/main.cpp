#include "plot/output_file.hpp"
#include "run/launcher/books.hpp"
#include "run/launcher/command.hpp"
#include "run/launcher/explanation.hpp"
#include "run/launcher/options.hpp"
#include "run/launcher/picture.hpp"
#include "run/launcher/preloading.hpp"

#include <exception>
#include <filesystem>
#include <iostream>
#include <optional>
#include <set>
#include <string>
#include <string_view>

namespace {

using namespace vramkit_run;

constexpr int exit_own_failure = 125;

void say(std::string_view message) {
  std::cerr << "vramkit-run: " << vramkit_tools::without_library_prefix(message) << '\n';
}

std::string report_path(const options& chosen) { return chosen.report ? chosen.report->path : ""; }

/// So that a long run is not lost to a slip in a file's name.
void check_outputs(const options& chosen) {
  std::set<std::filesystem::path> taken;
  const auto check = [&](const char* option, const std::string& path) {
    for (char** word = chosen.command; *word != nullptr; ++word) {
      if (std::error_code absent; std::filesystem::is_regular_file(path, absent) &&
                                  std::filesystem::equivalent(path, find_program(*word), absent)) {
        throw std::invalid_argument{option + (" \"" + path) +
                                    "\" is part of the command. Name another file"};
      }
    }
    // As when the name was forgotten, and the command's first word has taken its place.
    if (std::error_code absent;
        std::filesystem::is_regular_file(path, absent) && is_program(path)) {
      throw std::invalid_argument{option + (" \"" + path) + "\" is a program. Name another file"};
    }
    std::error_code nameless;  // as a pipe is
    const auto file = std::filesystem::weakly_canonical(std::filesystem::absolute(path), nameless);
    if (!nameless && !taken.insert(file).second) {
      throw std::invalid_argument{"two options name the file \"" + path + '"'};
    }
  };
  if (const std::string path = report_path(chosen); !path.empty()) {
    check("--report", path);
    vramkit_tools::require_writable(path, "the report");
  }
  if (chosen.plot_path) {
    check("--plot", *chosen.plot_path);
    vramkit_tools::check_plot_path(*chosen.plot_path);
  }
  if (chosen.log_path) {
    check("--log", log_path_for(*chosen.log_path, 0));
  }
}

/// Says whether it was written where it should be. If not, it goes to standard error.
bool write_report(const options& chosen, const books& run) {
  std::string text;
  for (const card_book& card : run.cards()) {
    const explanation peak{card, run.sites()};
    text += chosen.report->json ? peak.json() : (text.empty() ? "" : "\n") + peak.table();
  }
  const std::string path = report_path(chosen);
  try {
    if (!path.empty()) {
      vramkit_tools::save(path, "the report", [&](std::ostream& out) { out << text; });
      return true;
    }
  } catch (const std::system_error& failure) {
    say(failure.what());
  }
  std::cerr << text;
  return path.empty();
}

bool write_plot(const options& chosen, const books& run) {
  std::string title;
  for (char** word = chosen.command; *word != nullptr; ++word) {
    title.append(title.empty() ? "" : " ").append(*word);
  }
  try {
    vramkit_tools::save(*chosen.plot_path, "the plot",
                        [&](std::ostream& out) { draw_run(out, run, title); });
    return true;
  } catch (const std::system_error& failure) {
    say(failure.what());
    return false;
  }
}

int run_command(const options& chosen) {
  if (!variable(board_variable).empty()) {
    throw std::invalid_argument{
        "this is already under vramkit-run, whose limit and explanation cover its children"};
  }
  // Or an output would get the number of a standard stream that is closed, and its messages.
  for (int standard = 0; standard <= STDERR_FILENO; ++standard) {
    if (fcntl(standard, F_GETFD) < 0) {
      open("/dev/null", O_RDWR | O_CLOEXEC);
    }
  }
  check_outputs(chosen);
  board shared;
  journal_reader journal{shared.listen()};
  prepare_environment(chosen, shared);
  std::optional<call_log> log;
  if (chosen.log_path) {
    log.emplace(*chosen.log_path);
  }
  const std::string program = program_behind(chosen.command[0]);
  if (const std::string obstacle = obstacle_to_preloading(program); !obstacle.empty()) {
    say('"' + program + "\" " + obstacle +
        ", so it cannot be preloaded, and will be neither limited nor explained");
  }

  books run{log ? &*log : nullptr};
  command running{chosen.command};
  if (log && running.has_started()) {
    log->begin();
  }
  std::optional<int> status;
  while (!status) {
    status = running.wait();
    shared.sweep();
    journal.drain([&](const note& next, std::string_view text) { run.read(next, text); });
  }
  if (const std::size_t left = run.close(); left != 0 && chosen.report) {
    say("the command has ended, and leaves " + count_of(left, "process", "processes") +
        " on a GPU. Any limit still holds");
  }

  if (shared.has_lost_notes()) {
    say("the explanation leaves out the end of the run, since its notes passed ulimit -f");
  }

  // A slip in the command's name must not cost the last run's outputs.
  if (!running.has_started()) {
    return command::pass_on(*status);
  }

  bool is_complete = !log || log->is_complete();
  is_complete = (!chosen.report || write_report(chosen, run)) && is_complete;
  is_complete = (!chosen.plot_path || write_plot(chosen, run)) && is_complete;
  return *status == 0 && !is_complete ? exit_own_failure : command::pass_on(*status);
}

}  // namespace

int main(int argc, char** argv) {
  try {
    const options chosen = parse_options(argc, argv);
    if (chosen.help) {
      std::cout << usage;
    } else if (chosen.version) {
      std::cout << "vramkit-run " << VRAMKIT_VERSION_MAJOR << '.' << VRAMKIT_VERSION_MINOR << '.'
                << VRAMKIT_VERSION_PATCH << '\n';
    } else {
      return run_command(chosen);
    }
    return 0;
  } catch (const std::exception& failure) {
    say(failure.what());
    return exit_own_failure;
  }
}
