#!/usr/bin/env python3
"""Times the compile of a file that makes one buffer and prints a report, in both modes."""

import argparse
import shlex
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
PLAIN, COMPILED = "plain file", "compiled"
MOST_COMPILED_OVER_PLAIN = 3


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--compiler", default="g++", help="%(default)s")
    add("--cuda-include", type=Path, default=Path("/usr/local/cuda/include"), help="%(default)s")
    add("--standard", default="c++17", help="%(default)s")
    add("--rounds", type=int, default=7, help="%(default)s")
    add("--include", type=Path, help="another version's include folder, to time header-only too")
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    if shutil.which(arguments.compiler) is None:
        parser.error(f"there is no compiler {arguments.compiler}")
    if not (arguments.cuda_include / "cuda_runtime.h").is_file():
        parser.error(f"{arguments.cuda_include} has no cuda_runtime.h: give --cuda-include")
    if arguments.include and not (arguments.include / "vramkit/vramkit.hpp").is_file():
        parser.error(f"{arguments.include} has no vramkit/vramkit.hpp")
    return arguments


def commands_by_row(arguments: argparse.Namespace) -> dict[str, list[str]]:
    def command(source: Path, *options: str, include: Path = ROOT / "include") -> list[str]:
        start = [arguments.compiler, f"-std={arguments.standard}", "-O3", *options]
        folders = [f"-I{include}", f"-isystem{arguments.cuda_include}"]
        return [*start, *folders, "-c", str(source), "-o", "/dev/null"]

    real = HERE / "one_buffer.cpp"
    rows = {
        PLAIN: command(HERE / "plain.cpp"),
        COMPILED: command(real, "-DVRAMKIT_COMPILED"),
        "header-only": command(real),
    }
    if arguments.include:
        rows[f"header-only, from {arguments.include}"] = command(real, include=arguments.include)
    library = command(ROOT / "src/vramkit.cpp", "-DVRAMKIT_COMPILED")
    return rows | {"the library, once for a project": library}


def seconds_to_run(command: list[str]) -> float:
    start = time.perf_counter()
    if subprocess.run(command, check=False).returncode != 0:
        sys.exit(f"this failed: {shlex.join(command)}")
    return time.perf_counter() - start


def main() -> None:
    arguments = parse_arguments()
    commands = commands_by_row(arguments)
    seconds: dict[str, list[float]] = {row: [] for row in commands}
    # Each round takes every file in turn, so that a slow spell of the machine hits them all alike.
    for _ in range(arguments.rounds):
        for row, command in commands.items():
            seconds[row].append(seconds_to_run(command))

    medians = {row: statistics.median(times) for row, times in seconds.items()}
    ratios = {row: median / medians[PLAIN] for row, median in medians.items()}
    print("| Seconds | Minimum | Median | Median over the plain file's |")
    print("| --- | --: | --: | --: |")
    for row, times in seconds.items():
        print(f"| {row} | {min(times):.2f} | {medians[row]:.2f} | {ratios[row]:.2f} |")
    verdict = "met" if ratios[COMPILED] <= MOST_COMPILED_OVER_PLAIN else "MISSED"
    print(f"\nCompiled, at most {MOST_COMPILED_OVER_PLAIN} times the plain file: {verdict}")


if __name__ == "__main__":
    main()
