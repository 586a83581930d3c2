#!/usr/bin/env python3
"""Times ordinary programs alone and under vramkit-run, in interleaved rounds."""

import argparse
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path

SETUPS = {"alone": None, "watched": [], "limited": ["--limit", "50%"], "pooled": ["--pool"]}
MOST_TIMES_ALONE = {
    ("launch", "watched"): 1.03,
    ("launch", "limited"): 1.03,
    ("training", "watched"): 1.01,
    ("training", "limited"): 1.01,
    ("pair", "pooled"): 1 / 8,
    ("thrust", "pooled"): 1 / 1.7,
}
MOST_ADDED_START_UP_MICROSECONDS = 50_000

TRAINING = """
import time, torch, workloads
work = workloads.Gpt2Training()
for steps in (10, 40):
    start = time.perf_counter()
    for _ in range(steps):
        work.step()
    torch.cuda.synchronize()
print("training", (time.perf_counter() - start) / steps * 1e6)
"""


def figures_of(command: list[str]) -> dict[str, float]:
    frameworks = Path(__file__).resolve().parents[1] / "frameworks"
    text = subprocess.check_output(command, text=True, timeout=120, cwd=frameworks)
    return {name: float(value) for name, value in map(str.split, text.splitlines())}


def one_round(launcher: list[str], program: str, with_torch: bool) -> dict[str, float]:
    start = time.perf_counter()
    figures_of([*launcher, program, "context"])
    figures = {"start-up": (time.perf_counter() - start) * 1e6}
    figures |= figures_of([*launcher, program])
    if with_torch:
        figures |= figures_of([*launcher, sys.executable, "-c", TRAINING])
    return figures


def verdict(name: str, setup: str, figure: float, alone: float) -> str:
    if (name, setup) in MOST_TIMES_ALONE:
        most = MOST_TIMES_ALONE[name, setup] * alone
    elif name == "start-up" and setup in ("watched", "limited"):
        most = alone + MOST_ADDED_START_UP_MICROSECONDS
    else:
        return ""
    return f"{'met' if figure <= most else 'MISSED'}: at most {most:.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="an optimised build's folder")
    parser.add_argument("--rounds", type=int, default=5, help="%(default)s")
    parser.add_argument("--torch", action="store_true", help="also time a GPT-2 training step")
    arguments = parser.parse_args()
    run = arguments.build.resolve() / "tools/run/vramkit-run"
    program = arguments.build.resolve() / "bench/launcher/vramkit-launcher-bench"
    for needed in (run, program):
        if not needed.is_file():
            parser.error(f"build the target {needed.name} first")

    samples: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    order = list(SETUPS.items())
    for _ in range(arguments.rounds):
        for setup, options in order:
            launcher = [] if options is None else [str(run), "--report", "off", *options]
            with_torch = arguments.torch and setup != "pooled"  # PyTorch has its own cache
            for name, figure in one_round(launcher, str(program), with_torch).items():
                samples[name][setup].append(figure)
        order.append(order.pop(0))

    for name, by_setup in samples.items():
        alone = statistics.median(by_setup["alone"])
        for setup in filter(by_setup.__contains__, SETUPS):
            figure = statistics.median(by_setup[setup])
            print(
                f"{name:9} {setup:8} {figure:12.2f} us {figure / alone:6.3f}  "
                + verdict(name, setup, figure, alone)
            )


if __name__ == "__main__":
    main()
