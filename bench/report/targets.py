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
MOST_HELD_OVER_ASKED_BY_TRACE = {"table_queries": 1.06}
MOST_HELD_OVER_ASKED_BY_SHAPE = {"survivors": 1.05, "small_program": 1.20}
SHAPE_MARGIN_TO_TIGHTEST_PEER = 0.01
SHAPE_RIVALS = ("cudaMallocAsync", "pytorch_expandable")
MOST_CROWDED_OVER_ALONE = 3
MOST_DECLARED_NS = 3000
MEAN_TRACE_SPEED = 3.5
TRACE_SPEED_BY_TRACE = {"table_queries": 2.5}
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


def limit(results: Results, trace: str, row: str = "limit") -> Iterator[Verdict]:
    measure = Measure(row, trace, "limit_over_asked")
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
    times: float | None,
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
        met = outcome(best >= MEAN_TRACE_SPEED * ours)
        yield Verdict("ns/call, geomean", f">= {MEAN_TRACE_SPEED}x", figure, number(best), met)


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


def shape_footprint(results: Results, shape: str) -> Iterator[Verdict]:
    measure = Measure("shape_footprint", shape, "held_over_asked")
    if (ours := results.figure(measure, OURS)) and (peer := results.lowest(measure)):
        most = peer[0] + SHAPE_MARGIN_TO_TIGHTEST_PEER
        most = min(most, MOST_HELD_OVER_ASKED_BY_SHAPE.get(shape, most))
        met = outcome(ours.value <= most and not ours.stopped)
        rival = f"{peer[0]:.4f} {peer[1]}"
        yield Verdict(f"held/asked {shape}", f"<= {most:.3f}", f"{ours.value:.4f}", rival, met)


def crowded_card(results: Results, shape: str) -> Iterator[Verdict]:
    measure = Measure("shape_crowded", shape, "first_pass_ms")
    what, target = f"crowded ms {shape}", f"<= {MOST_CROWDED_OVER_ALONE}x the time"
    crowded = results.figure(measure, OURS)
    alone = results.figure(measure._replace(row="shape"), OURS)
    if results.failed(measure, OURS):
        yield Verdict(what, target, "failed", "", outcome(False))
    elif crowded and alone:
        ratio = crowded.value / alone.value
        met = outcome(ratio <= MOST_CROWDED_OVER_ALONE and not crowded.stopped)
        figure = f"{number(crowded.value)} ({number(ratio)}x)"
        yield Verdict(what, target, figure, f"{number(alone.value)} alone", met)


def mean_shape_speed(results: Results) -> Iterator[Verdict]:
    """Against whichever of the two rivals is faster on each."""
    measures = [Measure("shape", shape, "first_pass_ms") for shape in results.shapes]
    pairs = [(results.figure(m, OURS), results.lowest(m, SHAPE_RIVALS)) for m in measures]
    ratios = [peer[0] / ours.value for ours, peer in pairs if ours and peer]
    if ratios and len(ratios) == len(pairs):
        mean = geometric_mean(ratios)
        yield Verdict("shapes ms, geomean", ">= 1x", f"{number(mean)}x", "", outcome(mean >= 1))


def declared_pair(results: Results) -> Iterator[Verdict]:
    measure = Measure("declared", "30000_pending", "ns_per_pair")
    first = results.figure(measure._replace(counter="first_ns_per_pair"), OURS)
    if (ours := results.figure(measure, OURS)) and first:
        met = outcome(ours.value < MOST_DECLARED_NS and not ours.stopped)
        figure = f"{number(ours.value)} ({number(first.value)} at first)"
        yield Verdict("declared ns/pair", f"< {MOST_DECLARED_NS}", figure, "", met)


def judge(results: Results) -> Iterator[Verdict]:
    """Leaves out the targets whose cases did not run."""
    for check in (footprint, limit):
        for trace in results.traces:
            yield from check(results, trace)
    for trace in results.traces:
        measure = Measure("trace", trace, "ns_per_call")
        yield from speed(results, f"ns/call {trace}", measure, TRACE_SPEED_BY_TRACE.get(trace, 1))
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
    yield from declared_pair(results)
    for shape in results.shapes:
        yield from shape_footprint(results, shape)
        yield from limit(results, shape, "shape_limit")
        yield from crowded_card(results, shape)
    yield from mean_shape_speed(results)
    for trace in results.traces:
        yield from speed(results, f"p99.9 ns {trace}", Measure("trace", trace, "p999_ns"), 1)
    yield from speed(results, "Thrust job ms", THRUST, None, ("cudaMallocAsync", "cudaMalloc"))
