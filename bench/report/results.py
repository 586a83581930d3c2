"""The figures of a run, with each case's rounds taken together."""

from collections import defaultdict
from statistics import geometric_mean, median
from typing import Any, NamedTuple

OURS = "vramkit"
OURS_ON_OWNED_STREAM = "vramkit_stream"
OURS_COMPILED = "vramkit_compiled"
DRIVER_CALLS = "vramkit_driver_calls"
LABELS = {
    OURS: "vramkit",
    OURS_ON_OWNED_STREAM: "vramkit, `vramkit::stream`",
    OURS_COMPILED: "vramkit, compiled",
    "cudaMallocAsync": "`cudaMallocAsync`",
    "pytorch_expandable": "PyTorch, expandable",
    "pytorch": "PyTorch, default",
    "rmm": "RMM pool",
    "cub": "CUB caching",
    "cudaMalloc": "`cudaMalloc`",
}
# cudaMalloc is the baseline: it caches nothing, so it is shown and is no rival.
PEERS = ("cudaMallocAsync", "pytorch_expandable", "pytorch", "rmm", "cub")
OUT_OF_TIME = "reached --time-limit"


class Measure(NamedTuple):
    row: str
    workload: str
    counter: str


class Figure(NamedTuple):
    value: float
    stopped: bool


class Results:
    def __init__(self, document: dict[str, Any]) -> None:
        self.context: dict[str, Any] = document["context"]
        self.failures: dict[str, str] = document["failures"]
        self.rounds: dict[tuple[str, str, str], list[dict[str, Any]]] = defaultdict(list)
        for case in document["benchmarks"]:
            row, workload, allocator = case["name"].split("/")[:3]
            self.rounds[row, workload, allocator].append(case)
        names = [*self.rounds, *(name.split("/") for name in self.failures)]
        self.traces = sorted({n[1] for n in names if n[0] in ("trace", "footprint", "limit")})
        self.shapes = sorted({n[1] for n in names if n[0].startswith("shape")})

    def figure(self, measure: Measure, allocator: str) -> Figure | None:
        """The median over the rounds."""
        cases = self.rounds.get((measure.row, measure.workload, allocator), [])
        cases = [case for case in cases if measure.counter in case]
        if not cases:
            return None
        value = median(case[measure.counter] for case in cases)
        return Figure(value, any(case.get("stopped") for case in cases))

    def failed(self, measure: Measure, allocator: str) -> bool:
        """A round that the run's end cut short does not undo the finished ones."""
        reason = self.failures.get(f"{measure.row}/{measure.workload}/{allocator}")
        if reason == OUT_OF_TIME:
            return self.figure(measure, allocator) is None
        return reason is not None

    def lowest(self, measure: Measure, among: tuple[str, ...] = PEERS) -> tuple[float, str] | None:
        """A stopped peer counts with the rate it reached, but its peak so far says nothing."""
        candidates = [
            (figure.value, name)
            for name in among
            if (figure := self.figure(measure, name))
            and not (figure.stopped and measure.row.endswith("footprint"))
        ]
        return min(candidates, default=None)

    def mean_over_traces(self, row: str, counter: str, allocator: str) -> float | None:
        """The geometric mean, if the allocator finished every trace."""
        figures = [self.figure(Measure(row, trace, counter), allocator) for trace in self.traces]
        values = [f.value for f in figures if f and not f.stopped and f.value > 0]
        return geometric_mean(values) if values and len(values) == len(figures) else None

    def setup(self) -> str:
        versions = [
            f"{key.removeprefix('version_of_')} {value}"
            for key, value in self.context.items()
            if key.startswith("version_of_")
        ]
        return ", ".join([self.context["gpu"], *versions])


def number(value: float) -> str:
    """Three significant digits, or all the whole ones."""
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:#.3g}"
