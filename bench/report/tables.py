"""Markdown tables of every allocator's figures."""

import re
from collections.abc import Callable, Iterable, Sequence

from .results import LABELS, Measure, Results, number
from .targets import CHURN, HOST_MALLOC, OVERLAP, PAIR, THREADS, THRUST, Verdict, judge

Style = Callable[[float], str]
Columns = dict[str, tuple[Measure, Style]]

THREE_DECIMALS: Style = "{:.3f}".format
TRACE_TABLES: list[tuple[str, str, str, Style]] = [
    ("Peak held over peak asked", "footprint", "held_over_asked", THREE_DECIMALS),
    ("Later passes, ns per call", "trace", "ns_per_call", number),
    ("99.9th percentile of a call, ns", "trace", "p999_ns", number),
    ("First pass, ms", "trace", "first_pass_ms", number),
]
SHAPE_TABLES: list[tuple[str, str, str, Style]] = [
    (
        "Sizes that never repeat: held over asked",
        "shape_footprint",
        "held_over_asked",
        THREE_DECIMALS,
    ),
    ("Sizes that never repeat: ms", "shape", "first_pass_ms", number),
    ("The same with 1.1 times the peak free: ms", "shape_crowded", "first_pass_ms", number),
]
OTHER_COLUMNS: Columns = {
    "4 KiB, ns per pair": (PAIR, number),
    "8 threads, million pairs/s": (THREADS, lambda ns: number(1000 / ns)),
    "Churn, ns per pair": (CHURN, number),
    "Host bytes per block": (HOST_MALLOC, number),
    "Overlap kept": (OVERLAP, "{:.1%}".format),
    "Thrust job, ms": (THRUST, number),
}


def escape(text: str) -> str:
    """Traces are named after the user's files."""
    return re.sub(r"[\\|`*\[\]]|<(?!=)", r"\\\g<0>", text)


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]], align: str) -> str:
    lines = [header, ["---"] + [align] * (len(header) - 1), *rows]
    body = "".join("| " + " | ".join(line) + " |\n" for line in lines)
    return f"## {title}\n\n{body}\n" if len(lines) > 2 else ""


def cell(results: Results, measure: Measure, allocator: str, style: Style) -> str:
    if results.failed(measure, allocator):
        return "failed"
    figure = results.figure(measure, allocator)
    if figure and not (figure.stopped and measure.row.endswith("footprint")):
        return style(figure.value) + (" †" if figure.stopped else "")
    stopped = results.figure(measure._replace(counter="stopped"), allocator)
    return "†" if stopped and stopped.stopped else ""


def by_allocator(results: Results, title: str, columns: Columns) -> str:
    rows = [
        [label, *(cell(results, measure, name, style) for measure, style in columns.values())]
        for name, label in LABELS.items()
    ]
    return table(title, ["", *map(escape, columns)], (row for row in rows if any(row[1:])), "--:")


def markdown(results: Results) -> str:
    text = f"Measured on {escape(results.setup())}.\n"
    text += "† marks a case that was stopped at its time budget, with the rate it had reached.\n\n"
    header = Verdict("", "Target", "vramkit", "Best peer", "")
    text += table("Targets", header, ([*map(escape, v)] for v in judge(results)), "---")
    for tables, names in ((TRACE_TABLES, results.traces), (SHAPE_TABLES, results.shapes)):
        for title, row, counter, style in tables:
            columns = {name: (Measure(row, name, counter), style) for name in names}
            text += by_allocator(results, title, columns)
    return text + by_allocator(results, "Other workloads", OTHER_COLUMNS)
