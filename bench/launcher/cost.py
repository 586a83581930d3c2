#!/usr/bin/env python3
"""Times ordinary programs alone and under vramkit-run, in interleaved rounds."""

import argparse
import os
import random
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from subprocess import PIPE

SETUPS = {"alone": None, "watched": [], "limited": ["--limit", "50%"], "pooled": ["--pool"]}
MOST_TIMES_ALONE = {
    ("launch", "watched"): 1.03,
    ("launch", "limited"): 1.03,
    ("training", "watched"): 1.01,
    ("training", "limited"): 1.01,
    ("varied", "watched"): 1.01,
    ("varied", "limited"): 1.01,
    ("pair", "pooled"): 1 / 8,
    ("thrust", "pooled"): 1 / 1.7,
}
MOST_ADDED_START_UP_MICROSECONDS = 50_000

TURNS = 100
# The least and greatest length of a sequence. At each new length cuBLAS may load other kernels.
SEQUENCE_LENGTHS = {"training": "1024 1024", "varied": "256 1024"}
TRAINING = """
import sys, worker
worker.start("expandable")
import workloads
worker.load("gpt2_training")
for lengths in sys.stdin:
    workloads.Gpt2Training.lengths = tuple(map(int, lengths.split()))
    print(worker.take_turn() * 1e6, flush=True)
"""


def figures_of(command: list[str]) -> dict[str, float]:
    text = subprocess.check_output(command, text=True, timeout=120)
    return {name: float(value) for name, value in map(str.split, text.splitlines())}


def one_round(launcher: list[str], program: str) -> dict[str, float]:
    start = time.perf_counter()
    figures_of([*launcher, program, "context"])
    figures = {"start-up": (time.perf_counter() - start) * 1e6}
    return figures | figures_of([*launcher, program])


def in_turns(setups: list[str], rounds: int) -> Iterator[str]:
    """A different one comes first in each round."""
    for first in range(rounds):
        yield from (setups[(first + step) % len(setups)] for step in range(len(setups)))


def take_turns(
    launchers: dict[str, list[str]], program: list[str], lines: dict[str, str]
) -> dict[tuple[str, str], list[float]]:
    """Starts a process for each setup, which answers each line with a time. They take turns,
    since moments differ in speed by more than setups do."""
    frameworks = Path(__file__).resolve().parents[1] / "frameworks"
    times: dict[tuple[str, str], list[float]] = defaultdict(list)
    with ExitStack() as stack:
        processes = {}
        for setup in random.sample(list(launchers), len(launchers)):
            command = ["timeout", "300", *launchers[setup], *program]
            processes[setup] = stack.enter_context(
                subprocess.Popen(command, stdin=PIPE, stdout=PIPE, text=True, cwd=frameworks)
            )
        for name, line in lines.items():
            for setup in in_turns(list(launchers), 1 + TURNS):
                process = processes[setup]
                print(line, file=process.stdin, flush=True)
                if not (answer := process.stdout.readline() if process.stdout else ""):
                    sys.exit(f"the program for {name} ended early, {setup}")
                times[name, setup].append(float(answer.split()[-1]))
    return {case: all_turns[1:] for case, all_turns in times.items()}


def verdict(name: str, setup: str, ratio: float, alone: float) -> str:
    if (name, setup) in MOST_TIMES_ALONE:
        most = MOST_TIMES_ALONE[name, setup]
    elif name == "start-up" and setup in ("watched", "limited"):
        most = 1 + MOST_ADDED_START_UP_MICROSECONDS / alone
    else:
        return ""
    return f"{'met' if ratio <= most else 'MISSED'}: at most {most:.3f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="an optimised build's folder")
    parser.add_argument("--rounds", type=int, default=5, help="%(default)s")
    parser.add_argument(
        "--torch-rounds", type=int, default=0, help="of GPT-2 training, a minute each; %(default)s"
    )
    arguments = parser.parse_args()
    if arguments.rounds < 2:
        parser.error("--rounds must be at least 2")
    if arguments.torch_rounds < 0 or arguments.torch_rounds == 1:
        parser.error("--torch-rounds must be 0, or at least 2")
    run = arguments.build.resolve() / "tools/run/vramkit-run"
    program = arguments.build.resolve() / "bench/launcher/vramkit-launcher-bench"
    for needed in (run, program):
        if not needed.is_file():
            parser.error(f"build the target {needed.name} first")

    samples: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    launchers = {
        setup: [] if options is None else [str(run), "--report", "off", *options]
        for setup, options in SETUPS.items()
    }
    for setup in in_turns(list(SETUPS), arguments.rounds):
        for name, figure in one_round(launchers[setup], str(program)).items():
            samples[name][setup].append(figure)
    # Cores differ in speed too. PyTorch's workers move to this one themselves, once started.
    on_one_core = ["taskset", "--cpu-list", str(max(os.sched_getaffinity(0)))]
    for _ in range(arguments.rounds):
        turns = take_turns(launchers, [*on_one_core, str(program), "launches"], {"launch": ""})
        for (name, setup), times in turns.items():
            samples[name][setup].append(statistics.median(times))
    del launchers["pooled"]  # PyTorch has its own cache
    os.environ["PYTHONHASHSEED"] = "0"  # so that the workers' dictionaries are alike
    for _ in range(arguments.torch_rounds):
        turns = take_turns(launchers, [sys.executable, "-c", TRAINING], SEQUENCE_LENGTHS)
        for (name, setup), times in turns.items():
            # One process's steps share its luck, so the error is found from whole rounds.
            samples[name][setup].append(statistics.mean(times))

    for name, by_setup in samples.items():
        # A step's cost may lie in a few slow steps.
        is_step = name in SEQUENCE_LENGTHS
        average = statistics.mean if is_step else statistics.median
        alone = average(by_setup["alone"])
        for setup, figures in by_setup.items():
            figure = average(figures)
            ratios = [
                ours / theirs for ours, theirs in zip(figures, by_setup["alone"], strict=True)
            ]
            ratio = figure / alone if is_step else statistics.median(ratios)
            error = f"± {statistics.stdev(ratios) / len(ratios) ** 0.5:.3f}" if is_step else ""
            print(
                f"{name:9} {setup:8} {figure:12.2f} us {ratio:6.3f} {error:8} "
                + verdict(name, setup, ratio, alone)
            )


if __name__ == "__main__":
    main()
