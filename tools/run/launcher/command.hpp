#pragma once

#include "run/board.hpp"
#include "run/launcher/group_witness.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <optional>
#include <string>

namespace vramkit_run {

/// The running command, which gets the signals that are sent to the launcher. It stays in the
/// launcher's process group, so the terminal and the shell's job control reach it by themselves.
class command {
 public:
  explicit command(char** words) {
    sigfillset(&caught_);
    for (const int own : {SIGTSTP, SIGTTIN, SIGTTOU, SIGSEGV, SIGBUS, SIGFPE, SIGILL}) {
      sigdelset(&caught_, own);
    }
    sigset_t inherited_mask;
    pthread_sigmask(SIG_BLOCK, &caught_, &inherited_mask);
    // If it were ignored there would be no status to wait for.
    const auto inherited_handler = std::signal(SIGCHLD, SIG_DFL);
    witness_.emplace();
    const pid_t launcher = getpid();
    // Its exit status cannot say whether the command ran, so a failure to run it comes this way.
    std::array<int, 2> failures{};
    or_throw(pipe2(failures.data(), O_CLOEXEC), "cannot start the command");
    child_ = or_throw(fork(), "cannot start the command");
    if (child_ != 0) {
      close(failures[1]);
      int failure = 0;
      has_started_ = read(failures[0], &failure, sizeof failure) <= 0;
      close(failures[0]);
      return;
    }
    // The one signal that cannot be passed on.
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() != launcher) {
      _exit(125);
    }
    static_cast<void>(std::signal(SIGCHLD, inherited_handler));
    pthread_sigmask(SIG_SETMASK, &inherited_mask, nullptr);
    execvp(words[0], words);
    const int failure = errno;
    [[maybe_unused]] const auto written = write(failures[1], &failure, sizeof failure);
    std::perror(("vramkit-run: cannot run \"" + std::string{words[0]} + '"').c_str());
    _exit(failure == ENOENT ? exit_not_found : exit_not_runnable);
  }

  /// Waits a moment, and returns the command's status once it has ended.
  std::optional<int> wait() {
    const timespec moment{0, 20'000'000};
    if (siginfo_t signal{};
        sigtimedwait(&caught_, &signal, &moment) > 0 && is_for_command(signal)) {
      kill(child_, signal.si_signo);
    }
    int status = 0;
    return waitpid(child_, &status, WNOHANG) == child_ ? std::optional{status} : std::nullopt;
  }

  [[nodiscard]] bool has_started() const { return has_started_; }

  /// Ends the launcher as the command ended, so that a shell or a supervisor sees the same.
  static int pass_on(int status) {
    if (!WIFSIGNALED(status)) {
      return WEXITSTATUS(status);
    }
    const int signal = WTERMSIG(status);
    prctl(PR_SET_DUMPABLE, 0);  // or this one's core would replace the command's
    static_cast<void>(std::signal(signal, SIG_DFL));
    sigset_t one;
    sigemptyset(&one);
    sigaddset(&one, signal);
    pthread_sigmask(SIG_UNBLOCK, &one, nullptr);
    static_cast<void>(std::raise(signal));
    return 128 + signal;
  }

 private:
  // As shells have them.
  static constexpr int exit_not_runnable = 126;
  static constexpr int exit_not_found = 127;

  [[nodiscard]] bool is_for_command(const siginfo_t& signal) const {
    if (signal.si_signo == SIGCHLD) {
      return false;
    }
    const bool has_it_too = witness_->has_had(signal.si_signo) && getpgid(child_) == getpgrp();
    const bool is_from_inside =
        signal.si_code <= 0 && (signal.si_pid == child_ || signal.si_pid == getpid());
    return !has_it_too && !is_from_inside;
  }

  std::optional<group_witness> witness_;
  sigset_t caught_{};
  pid_t child_ = 0;
  bool has_started_ = false;
};

}  // namespace vramkit_run
