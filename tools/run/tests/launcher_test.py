"""vramkit-run as a launcher. These need no driver."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

from harness import RUN, RunTest


class Launcher(RunTest):
    def launch(self, *words, program=RUN, text=None, **variables):
        return subprocess.run(
            [program, *words],
            check=False,
            input=text,
            capture_output=True,
            text=True,
            cwd=self.folder,
            env={**os.environ, **variables},
            timeout=30,
        )

    def test_arguments_input_and_status_pass_through_and_nothing_is_added(self):
        script = 'cat; printf "[%s]" "$@"; exit 7'
        words = ["sh", "-c", script, "sh", "", "two words", "--limit"]
        for options in ([], ["--"], ["--limit=1G", "--pool", "--"]):
            done = self.launch(*options, *words, text="in\n")
            self.assertEqual(done.stdout, "in\n[][two words][--limit]")
            self.assertEqual((done.returncode, done.stderr), (7, ""))

    def sleeper(self, script):
        process = subprocess.Popen(
            [RUN, "sh", "-c", f"{script}; echo $$; while sleep 0.02; do :; done"],
            stdout=subprocess.PIPE,
        )
        self.addCleanup(process.stdout.close)
        self.addCleanup(process.kill)
        process.stdout.readline()
        return process

    def test_signals_reach_the_command(self):
        for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1):
            process = self.sleeper(f"trap 'exit 9' {number.value}")
            process.send_signal(number)
            self.assertEqual(process.wait(timeout=10), 9)

    def test_a_signal_to_the_group_arrives_once_wherever_the_command_is(self):
        script = """if True:
            import os, signal, sys, time
            if sys.argv[1] == "apart":
                os.setpgid(0, 0)
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
            print(flush=True)
            signal.sigtimedwait([signal.SIGUSR1], 10) or sys.exit("no signal")
            signal.sigtimedwait([signal.SIGUSR1], 0.3) and sys.exit("two signals")
        """
        for place in ("together", "apart"):
            command = [RUN, sys.executable, "-c", script, place]
            with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as run:
                run.stdout.readline()
                os.killpg(run.pid, signal.SIGUSR1)
                self.assertEqual(run.wait(timeout=20), 0)

    def test_it_ends_by_the_commands_signal(self):
        process = self.sleeper(":")
        process.terminate()
        self.assertEqual(process.wait(timeout=10), -signal.SIGTERM)

    def test_a_kill_takes_the_command_along(self):
        process = self.sleeper(":")
        process.kill()
        self.assertEqual(process.communicate(timeout=10)[0], b"")

    def test_the_command_has_no_more_open_files_or_blocked_signals(self):
        for words in (["ls", "/proc/self/fd"], ["grep", "^Sig[BI]", "/proc/self/status"]):
            self.assertEqual(
                self.launch(*words).stdout, self.launch(*words[1:], program=words[0]).stdout
            )

    def test_an_existing_preload_stays_first(self):
        done = self.launch("printenv", "LD_PRELOAD", LD_PRELOAD="libm.so.6")
        self.assertRegex(done.stdout, r"\Alibm\.so\.6:.*libvramkit_run\.so\n\Z")

    def test_dlsym_still_searches_from_its_caller(self):
        self.assertEqual(self.command().actors[0].do("next-symbol")[0], 1)

    def test_a_program_that_looks_for_a_driver_finds_none_in_the_library(self):
        script = "import ctypes; print(hasattr(ctypes.CDLL(None), 'cuMemAlloc_v2'))"
        done = self.launch("--limit", "1G", "python3", "-c", script)
        self.assertEqual((done.stdout, done.stderr), ("False\n", ""))

    def test_a_bad_option_is_an_error_before_anything_runs(self):
        (self.folder / "job.sh").write_text("touch ran")
        for options, cause in (
            (["--limit", "lots"], "--limit.*lots"),
            (["--limit", "150%"], "--limit.*150%"),
            (["--limit", "--pool"], "--limit needs a value"),
            (["--limti", "1G"], "no option --limti"),
            (["--report", "missing/row.json"], "missing/row.json"),
            (["--plot", "row.png"], "row.png"),
            (["--log", "missing/calls.csv"], "missing/calls.csv"),
            (["--log", "-"], "--log"),
            (["--log", "on"], "--log"),
            (["--report", "{device}.json"], "--report.*every GPU"),
            (["--plot", "{device}.svg"], "--plot.*every GPU"),
            (["--log", "job.sh"], "part of the command"),
            (["--log", "a.json", "--report", "./a.json"], "two options"),
        ):
            with self.subTest(options):
                done = self.launch(*options, "--", "sh", "job.sh")
                self.assertEqual(done.returncode, 125)
                self.assertRegex(done.stderr, rf"\Avramkit-run: .*{cause}.*\n\Z")
                self.assertEqual(os.listdir(self.folder), ["job.sh"])

    def test_a_command_that_cannot_run_gives_a_shells_status(self):
        (self.folder / "data").touch()
        for words, status, cause in (
            ([], 125, "no command"),
            (["./absent"], 127, "No such file"),
            (["./data"], 126, "Permission denied"),
            ([RUN, "true"], 125, "already under"),
        ):
            done = self.launch(*words)
            self.assertEqual(done.returncode, status)
            self.assertIn(cause, done.stderr)

    def test_a_command_that_cannot_run_spares_the_last_runs_outputs(self):
        outputs = {"--report": "row.json", "--plot": "row.svg", "--log": "calls.csv"}
        for name in (*outputs.values(), "data"):
            (self.folder / name).write_text("earlier")
        options = [f"{option}={name}" for option, name in outputs.items()]
        for command, status in (("absent", 127), ("data", 127), ("./data", 126), ("/", 126)):
            self.assertEqual(self.launch(*options, command).returncode, status)
            for name in outputs.values():
                self.assertEqual((self.folder / name).read_text(), "earlier")

    def test_a_command_that_ran_replaces_the_last_runs_outputs_whatever_its_status(self):
        report = self.folder / "row.json"
        report.write_text("earlier")
        self.assertEqual(self.launch("--report", report, "sh", "-c", "exit 127").returncode, 127)
        self.assertEqual(report.read_text(), "")

    def test_a_program_in_the_place_of_a_forgotten_name_is_spared(self):
        program = self.folder / "wrapper0"
        for content in (
            b'#!/bin/sh\nexec "$@"\n',
            Path(shutil.which("env")).read_bytes(),
        ):
            program.write_bytes(content)
            for option, end in (("--log", "0"), ("--log", "{device}"), ("--report", "0")):
                done = self.launch(option, f"./wrapper{end}", "true")
                self.assertRegex(done.stderr, f"{option} .*wrapper.* is a program")
                self.assertEqual((done.returncode, program.read_bytes()), (125, content))

    def test_an_output_may_be_a_pipe_and_the_logs_header_comes_first(self):
        done = self.launch("--log=/dev/stdout", "--report=/dev/stderr", "echo", "ran")
        self.assertRegex(done.stdout, r"\AThread,.*\nran\n\Z")
        self.assertEqual((done.returncode, done.stderr), (0, ""))

    def test_each_outputs_name_may_have_the_pid_and_the_log_may_be_off(self):
        self.launch("--report={pid}.json", "--plot={pid}.svg", "--log={pid}.csv", "true")
        self.launch("--log", "Off", "true")
        names = " ".join(sorted(os.listdir(self.folder)))
        self.assertRegex(names, r"\A(\d+)\.csv \1\.json \1\.svg\Z")

    def test_a_static_program_is_said_to_be_out_of_reach(self):
        done = self.launch(os.environ["RUN_STATIC_PROGRAM"])
        self.assertIn("linked statically, so it cannot be preloaded", done.stderr)

    def test_it_runs_from_a_folder_with_a_space(self):
        folder = self.folder / "my tools"
        folder.mkdir()
        shutil.copy(Path(RUN).with_name("libvramkit_run.so"), folder)
        words = ["grep", "-c", "libvramkit_run", "/proc/self/maps"]
        done = self.launch(*words, program=shutil.copy(RUN, folder))
        self.assertEqual((done.returncode, done.stderr), (0, ""))
