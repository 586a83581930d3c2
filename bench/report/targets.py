"""What vramkit is held to, and whether a run meets it."""

from collections.abc import Iterator
from statistics import geometric_mean
from typing import NamedTuple

from .results import (
    DRIVER_CALLS,
    OURS,
    OURS_COMPILED,
    OURS_ON_OWNED_STREAM,
    PEERS,
    Measure,
    Results,
    number,
)

MOST_HELD_OVER_ASKED = 1.04
MOST_HELD_OVER_ASKED_BY_TRACE = {"table_queries": 1.15}
MARGIN_TO_TIGHTEST_PEER = 0.005
MOST_COMPILED_OVER_HEADER_ONLY = 1.1
LEAST_OVERLAP_KEPT = 0.95
MOST_HOST_BYTES_PER_BLOCK = 128

PAIR = Measure("pair", "1_thread", "ns_per_pair")
THREADS = Measure("pair", "8_threads", "ns_per_pair")
CHURN = Measure("churn", "100000_live", "ns_per_pair")
OVERLAP = Measure("overlap", "4_streams", "overlap_kept")
THRUST = Measure("thrust", "sort_reduce", "job_ms")
HOST_MALLOC = CHURN._replace(counter="malloc_bytes_per_block")
HOST_RESIDENT = CHURN._replace(counter="resident_bytes_per_block")


class Verdict(NamedTuple):
    what: str
    target: str
    ours: str
    peer: str
    outcome: str


def outcome(met: bool) -> str:
    return "met" if met else "MISSED"


def footprint(results: Results, trace: str) -> Iterator[Verdict]:
    measure = Measure("footprint", trace, "held_over_asked")
    most = MOST_HELD_OVER_ASKED_BY_TRACE.get(trace, MOST_HELD_OVER_ASKED)
    if ours := results.figure(measure, OURS):
        peer = results.lowest(measure)
        most = min(most, peer[0] + MARGIN_TO_TIGHTEST_PEER) if peer else most
        met = ours.value <= most and not ours.stopped
        yield Verdict(
            f"held/asked {trace}",
            f"<= {most:.3f}",
            f"{ours.value:.4f}",
            f"{peer[0]:.4f} {peer[1]}" if peer else "",
            "no peer" if met and not peer else outcome(met),
        )


def limit(results: Results, trace: str) -> Iterator[Verdict]:
    measure = Measure("limit", trace, "limit_over_asked")
    if results.failed(measure, OURS):
        yield Verdict(f"limit {trace}", "finishes", "failed", "", outcome(False))
    elif ours := results.figure(measure, OURS):
        state = "stopped" if ours.stopped else "finished"
        target = f"{ours.value:.2f} x asked"
        yield Verdict(f"limit {trace}", target, state, "", outcome(not ours.stopped))


def speed(
    results: Results,
    what: str,
    measure: Measure,
    times: int | None,
    peers: tuple[str, ...] = PEERS,
    allocator: str = OURS,
) -> Iterator[Verdict]:
    """At least `times` as fast as the fastest of `peers`; with None it is only reported."""
    if not (ours := results.figure(measure, allocator)):
        return
    target = f">= {times}x" if times else ""
    if peer := results.lowest(measure, peers):
        ratio = peer[0] / ours.value
        yield Verdict(
            what,
            target,
            f"{number(ours.value)} ({number(ratio)}x)",
            f"{number(peer[0])} {peer[1]}",
            outcome(ratio >= times and not ours.stopped) if times else "",
        )
    else:
        yield Verdict(what, target, number(ours.value), "", "no peer" if times else "")


def mean_trace_speed(results: Results) -> Iterator[Verdict]:
    """Against whichever peer is fastest on each trace."""
    ours = results.mean_over_traces("trace", "ns_per_call", OURS)
    peers = [results.lowest(Measure("trace", trace, "ns_per_call")) for trace in results.traces]
    if ours and all(peers):
        best = geometric_mean(peer[0] for peer in peers if peer)
        figure = f"{number(ours)} ({number(best / ours)}x)"
        yield Verdict("ns/call, geomean", ">= 3x", figure, number(best), outcome(best >= 3 * ours))


def compiled_speed(results: Results) -> Iterator[Verdict]:
    compiled, header_only = results.figure(PAIR, OURS_COMPILED), results.figure(PAIR, OURS)
    if compiled and header_only:
        ratio = compiled.value / header_only.value
        yield Verdict(
            "4 KiB, vramkit::compiled",
            f"<= {MOST_COMPILED_OVER_HEADER_ONLY}x the time",
            f"{number(compiled.value)} ({number(ratio)}x)",
            f"{number(header_only.value)} header-only",
            outcome(ratio <= MOST_COMPILED_OVER_HEADER_ONLY),
        )


def resources(results: Results) -> Iterator[Verdict]:
    if kept := results.figure(OVERLAP, OURS):
        peers = [(f.value, name) for name in PEERS if (f := results.figure(OVERLAP, name))]
        yield Verdict(
            "overlap kept, 4 streams",
            f">= {LEAST_OVERLAP_KEPT}",
            f"{kept.value:.3f}",
            "{:.3f} {}".format(*max(peers)) if peers else "",
            outcome(kept.value >= LEAST_OVERLAP_KEPT),
        )
    heap, resident = results.figure(HOST_MALLOC, OURS), results.figure(HOST_RESIDENT, OURS)
    if heap and resident:
        yield Verdict(
            "host B/block, malloc/RSS",
            f"<= {MOST_HOST_BYTES_PER_BLOCK}",
            f"{heap.value:.0f} / {resident.value:.0f}",
            "",
            outcome(max(heap.value, resident.value) <= MOST_HOST_BYTES_PER_BLOCK),
        )


def judge(results: Results) -> Iterator[Verdict]:
    """Leaves out the targets whose cases did not run."""
    for check in (footprint, limit):
        for trace in results.traces:
            yield from check(results, trace)
    for trace in results.traces:
        yield from speed(results, f"ns/call {trace}", Measure("trace", trace, "ns_per_call"), 1)
    yield from mean_trace_speed(results)
    for trace in results.traces:
        measure = Measure("trace", trace, "first_pass_ms")
        yield from speed(results, f"1st pass ms {trace}", measure, 1, ("cudaMallocAsync",))
    yield from speed(results, "4 KiB ns/pair", PAIR, 4)
    yield from speed(results, "4 KiB, toolkit's peers", PAIR, 3, ("cudaMallocAsync", "cub"))
    yield from speed(results, "4 KiB, vramkit::stream", PAIR, 6, allocator=OURS_ON_OWNED_STREAM)
    yield from compiled_speed(results)
    yield from speed(results, "4 KiB, driver calls alone", PAIR, None, allocator=DRIVER_CALLS)
    yield from speed(results, "8 threads ns/pair", THREADS, 100)
    yield from speed(results, "churn ns/pair", CHURN, 5)
    yield from resources(results)
    for trace in results.traces:
        yield from speed(results, f"p99.9 ns {trace}", Measure("trace", trace, "p999_ns"), None)
    yield from speed(results, "Thrust job ms", THRUST, None, ("cudaMallocAsync", "cudaMalloc"))
