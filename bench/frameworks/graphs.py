#!/usr/bin/env python3
"""What one captured PyTorch program adds to the process's row, under three allocators."""

import argparse
import itertools
import multiprocessing
import os
import random
from pathlib import Path

MIB = 1 << 20
ALLOCATORS = ("vramkit", "cudaMallocAsync", "native")


def sizes_of(shape: str) -> list[int]:
    """Each tensor is made from the one before, which is then dropped."""
    draw = random.Random(77)
    spread = [draw.randrange(MIB, 200 * MIB) for _ in range(60)]
    return {
        "equal": [64 * MIB] * 41,
        "random": spread,
        "rising": sorted(spread),
        "small": [draw.randrange(4096, MIB) for _ in range(400)],
    }[shape]


def measure(allocator: str, shape: str) -> float:
    """In MiB, once the graph has run. The settings must come before PyTorch is imported."""
    os.environ.pop("PYTORCH_CUDA_ALLOC_CONF", None)
    os.environ["PYTORCH_ALLOC_CONF"] = "" if allocator == "vramkit" else f"backend:{allocator}"
    import pynvml
    import torch

    if allocator == "vramkit":
        import vramkit

        vramkit.enable("torch")

    def row() -> int:
        torch.cuda.synchronize()
        card = pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{torch.cuda.get_device_properties(0).uuid}")
        rows = pynvml.nvmlDeviceGetComputeRunningProcesses(card)
        return int(next(one.usedGpuMemory for one in rows if one.pid == os.getpid()))

    def capture(sizes: list[int]) -> object:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            latest = torch.full((sizes[0],), 7, dtype=torch.uint8, device="cuda")
            for size in sizes[1:]:
                following = torch.zeros(size, dtype=torch.uint8, device="cuda")
                following[-1:].copy_(latest[-1:])
                latest = following
            result.copy_(latest[-1:])
            del latest, following
        graph.replay()
        if result.item() != 7:
            raise RuntimeError(f"a wrong result under {allocator}")
        return graph

    pynvml.nvmlInit()
    result = torch.zeros(1, dtype=torch.uint8, device="cuda")
    warm_up = torch.cuda.CUDAGraph()  # loads the kernels and takes no memory for tensors
    with torch.cuda.graph(warm_up):
        result.fill_(1)
    warm_up.replay()
    before = row()
    kept = capture(sizes_of(shape))
    after = row()
    del kept
    return (after - before) / MIB


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="the folder to write graphs.md to")
    output = parser.parse_args().output
    lines = [f"| MiB | Peak alive | {' | '.join(ALLOCATORS)} |", "| --- | --: | --: | --: | --: |"]
    for shape in ("equal", "random", "rising", "small"):
        sizes = sizes_of(shape)
        peak = max(first + second for first, second in itertools.pairwise(sizes)) / MIB
        with multiprocessing.get_context("spawn").Pool(3, maxtasksperchild=1) as workers:
            held = workers.starmap(measure, [(name, shape) for name in ALLOCATORS], chunksize=1)
        lines.append(f"| {shape} | {' | '.join(f'{figure:.0f}' for figure in [peak, *held])} |")
    output.mkdir(parents=True, exist_ok=True)
    (output / "graphs.md").write_text("\n".join(lines) + "\n")
    print(*lines, sep="\n")


if __name__ == "__main__":
    main()
