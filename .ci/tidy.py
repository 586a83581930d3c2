"""Runs clang-tidy on C++ and CUDA files, with the include folders and macros of a CMake build."""

import argparse
import json
import os
import shlex
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from zlib import crc32

SOURCES = (".cpp", ".cu")
HEADERS = (".hpp", ".cuh")
# The library's core is checked once, through its headers, and not again with each program. These
# folders are, since programs instantiate their templates.
FOLDERS_OF_TEMPLATES = ("buffer", "interop", "kernel")
SKIP_CORE = [
    "--no-system-header-prefix=vramkit/",
    "--system-header-prefix=vramkit/detail/",
    *(f"--no-system-header-prefix=vramkit/detail/{folder}/" for folder in FOLDERS_OF_TEMPLATES),
]
# Other sources are checked against the library's declarations alone. These refuse that.
HEADER_ONLY_SOURCES = ("vramkit_cases.cpp",)


@dataclass
class Job:
    name: str
    source: Path
    flags: list[str]
    is_test: bool = False


def output_of(*command: str) -> str:
    return subprocess.check_output(command, text=True).strip()


def preprocessor_flags(command: str) -> list[str]:
    """The part of a g++ or nvcc command that clang needs and understands."""
    words = iter(shlex.split(command.replace("-isystem=", "-isystem ")))
    flags = []
    for word in words:
        if word == "-isystem":
            flags.append(word + next(words))
        elif word.startswith(("-I", "-D", "-std=")):
            flags.append(word)
        elif word == "--default-stream=per-thread":
            flags.append("-DCUDA_API_PER_THREAD_DEFAULT_STREAM")
    return flags


def language_flags(is_cuda: bool) -> list[str]:
    nvcc = shutil.which("nvcc") or sys.exit("nvcc is not on the PATH")
    toolkit = Path(nvcc).resolve().parents[1]
    gcc = Path(output_of("g++", "-print-libgcc-file-name")).parent
    # A clang from conda would otherwise look for a standard library of its own.
    flags = ["-std=c++17", "--sysroot=/", f"--gcc-install-dir={gcc}"]
    # The toolkit's CCCL comes last, since RMM brings its own.
    flags += [f"-isystem{toolkit}/include", f"-idirafter{toolkit}/include/cccl"]
    if is_cuda:
        flags += ["-xcuda", "--cuda-host-only", "-nocudalib", f"--cuda-path={toolkit}"]
        flags += ["-Wno-unknown-cuda-version"]
    return flags


def needs_cuda(file: Path) -> bool:
    return file.suffix in (".cu", ".cuh") or file.name == "thrust.hpp"


def needs_rmm(file: Path) -> bool:
    return file.name.startswith("rmm_")


def header_jobs(headers: list[Path], build: Path, includes: list[str]) -> list[Job]:
    """One file for each language includes them all, and the analyzer starts at their functions."""
    jobs = []
    for name, is_cuda in (("headers.cpp", False), ("headers.cu", True)):
        chosen = [header for header in headers if needs_cuda(header) == is_cuda]
        if not chosen:
            continue
        source = build / name
        source.write_text("".join(f'#include "{header.resolve()}"\n' for header in chosen))
        # CUDA's own headers are too large to analyse.
        extra = SKIP_CORE if is_cuda else ["-Xclang", "-analyzer-opt-analyze-headers"]
        jobs.append(Job(name, source, language_flags(is_cuda) + includes + extra))
    return jobs


@cache
def precompiled_for_tests(build: Path, flags: tuple[str, ...]) -> Path:
    """Made by clang-tidy's own clang, since no other can read it."""
    tidy = shutil.which("clang-tidy") or sys.exit("clang-tidy is not on the PATH")
    clang = Path(tidy).resolve().with_name("clang")
    output = build / f"tidy-{crc32(' '.join(flags).encode()):x}.pch"
    command = [str(clang), "--no-default-config", *flags, "-fpch-instantiate-templates"]
    if "-xcuda" not in flags:
        command.append("-xc++")
    command += ["-S", "-Xclang", "-emit-pch", "-Wno-pragma-once-outside-header"]
    subprocess.run([*command, "tests/support/precompiled.hpp", "-o", str(output)], check=True)
    return output


def plan(files: list[Path], build: Path) -> list[Job]:
    database = build / "compile_commands.json"
    if not database.exists():
        sys.exit(f"{database} is missing: run `.ci/configure build` first")
    flags_of = {
        Path(entry["file"]).resolve(): preprocessor_flags(entry["command"])
        for entry in json.loads(database.read_text())
    }
    # For files that the build does not compile by themselves.
    usual = {flag for flags in flags_of.values() if "-std=c++20" not in flags for flag in flags}
    includes = sorted(flag for flag in usual if flag.startswith(("-I", "-i")))
    jobs = header_jobs([file for file in files if file.suffix in HEADERS], build, includes)
    sources = [file for file in files if file.suffix in SOURCES]
    for file in [file for file in sources if file.resolve() not in flags_of and needs_rmm(file)]:
        print(f"skipped, since the build has no RMM: {file}")
        sources.remove(file)
    # The slowest first, so that no core idles at the end.
    sources.sort(key=lambda file: (needs_cuda(file), file.stat().st_size), reverse=True)
    for file in sources:
        flags = language_flags(needs_cuda(file)) + flags_of.get(file.resolve(), includes)
        # The library is analysed in depth once, above, and not again from each program's calls.
        flags += ["-Xclang", "-analyzer-config", "-Xclang", "mode=shallow"]
        flags += SKIP_CORE
        if file.parent.name == "torch_extension":
            flags += ["-std=c++20", f"-isystem{output_of('.ci/torch-core')}/include"]
        if file.name not in HEADER_ONLY_SOURCES:
            flags.append("-DVRAMKIT_COMPILED")
        if file.stem.endswith("_test"):
            shared = tuple(flag for flag in flags if not flag.startswith(("-D", "-I")))
            flags += ["-include-pch", str(precompiled_for_tests(build, shared))]
        jobs.append(Job(os.path.relpath(file), file, flags, "tests" in file.parts))
    return jobs


def is_clean(job: Job) -> bool:
    start = time.monotonic()
    command = ["clang-tidy", "--quiet", str(job.source)]
    if job.source.stem == "headers":
        command.append("--config-file=.clang-tidy")  # the build folder may lie anywhere
    left_out = []
    if job.is_test:
        # The analyzer follows both sides of every assertion, which takes most of a minute a file.
        left_out.append("-clang-analyzer-*")
    if "-std=c++20" in job.flags:
        # These would ask for C++20 in the library's headers.
        left_out += ["-modernize-*", "-readability-container-contains"]
        left_out.append("-readability-redundant-typename")
    if left_out:
        command.append(f"--checks={','.join(left_out)}")
    result = subprocess.run(
        [*command, "--", *job.flags], capture_output=True, text=True, check=False
    )
    findings = result.stdout + result.stderr if result.returncode else ""
    print(f"{time.monotonic() - start:5.1f} s  {job.name}\n{findings}", end="", flush=True)
    return result.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="by default, all code")
    parser.add_argument("--build", type=Path, default=Path("build/test"))
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    options = parser.parse_args()
    for file in options.files:
        if not file.is_file() or file.suffix not in SOURCES + HEADERS:
            parser.error(f"{file} is no C++ or CUDA file")

    files = options.files
    if not files:
        # Other headers are checked through the sources that include them.
        patterns = [f"*{suffix}" for suffix in SOURCES] + [f"include/*{s}" for s in HEADERS]
        listing = output_of("git", "ls-files", "-co", "--exclude-standard", "--", *patterns)
        files = [Path(line) for line in listing.splitlines()]

    with ThreadPoolExecutor(options.jobs) as executor:
        results = list(executor.map(is_clean, plan(files, options.build)))
    print(f"clang-tidy: {results.count(True)} of {len(results)} files are clean")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
