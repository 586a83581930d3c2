"""An SVG chart of speed against footprint on the traces."""

import math
from html import escape
from typing import NamedTuple

from .results import LABELS, OURS, Results, number

WIDTH, HEIGHT = 720, 420
LEFT, RIGHT, TOP, BOTTOM = 76, 696, 64, 364
LABEL_HEIGHT, LETTER_WIDTH = 16, 7.5
INK, FAINT, GRID, ACCENT = "#24292f", "#57606a", "#e3e6ea", "#0a7d45"


class Point(NamedTuple):
    allocator: str
    held: float
    ns: float


def text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {attributes}>{escape(words)}</text>'


class Plane:
    """Footprint runs linearly to the right, and time logarithmically upwards."""

    def __init__(self, points: list[Point]) -> None:
        widest = max(1.1, *(point.held for point in points)) - 1
        self.step = next(s for s in (0.1, 0.25, 0.5, 1, widest / 4) if widest / s <= 6)
        self.steps = math.ceil(widest / self.step + 0.2)
        ladder = [digit * 10**power for power in range(10) for digit in (1, 3)]
        low = max((t for t in ladder if t * 1.3 <= min(p.ns for p in points)), default=1)
        high = min(t for t in ladder if t >= 1.3 * max(p.ns for p in points))
        self.times = [t for t in ladder if low <= t <= high]

    def x(self, held: float) -> float:
        return LEFT + 16 + (held - 1) / (self.step * self.steps) * (RIGHT - LEFT - 16)

    def y(self, ns: float) -> float:
        share = math.log(ns / self.times[0]) / math.log(self.times[-1] / self.times[0])
        return BOTTOM - share * (BOTTOM - TOP)

    def axes(self) -> list[str]:
        parts = []
        for held in (1 + i * self.step for i in range(self.steps + 1)):
            parts.append(f'<path d="M{self.x(held):.1f} {TOP}V{BOTTOM}" stroke="{GRID}"/>')
            parts.append(text(self.x(held), BOTTOM + 18, f"{held:.2f}", 'text-anchor="middle"'))
        for ns in self.times:
            parts.append(f'<path d="M{LEFT} {self.y(ns):.1f}H{RIGHT}" stroke="{GRID}"/>')
            parts.append(text(LEFT - 8, self.y(ns) + 4, f"{ns:,}", 'text-anchor="end"'))
        upright = 'text-anchor="middle" transform="rotate(-90)"'
        across = "Peak memory held over peak asked"
        return [
            *parts,
            text((LEFT + RIGHT) / 2, HEIGHT - 14, across, 'text-anchor="middle"'),
            text(-(TOP + BOTTOM) / 2, 22, "Nanoseconds per call (log scale)", upright),
        ]


def markers(points: list[Point], plane: Plane) -> list[str]:
    """Each label takes the nearest place that covers no marker and no earlier label."""
    taken = [(plane.x(p.held) - 6, plane.x(p.held) + 6, plane.y(p.ns)) for p in points]
    parts = []
    for point in points:
        x, y = plane.x(point.held), plane.y(point.ns)
        label = LABELS[point.allocator].replace("`", "")
        figures = f"{point.held:.2f}×, {number(point.ns)} ns"
        width = max(len(label), len(figures)) * LETTER_WIDTH
        places = [
            (left, y + rise)
            for rise in (0, 30, -30, 48, -48)
            for left in (x + 11, x - 11 - width)
            if LEFT <= left <= WIDTH - width
        ]
        free = (
            (left, middle)
            for left, middle in places
            if not any(
                left < end and start < left + width and abs(middle - at) < 1.4 * LABEL_HEIGHT
                for start, end, at in taken
            )
        )
        left, middle = next(free, places[0])
        taken += [(left, left + width, middle + half) for half in (-8, 8)]
        colour, weight = (ACCENT, "bold") if point.allocator == OURS else (INK, "normal")
        edge, anchor = (left, "start") if left > x else (left + width, "end")
        style = f'text-anchor="{anchor}" font-weight="{weight}"'
        if middle != y:
            toe = edge - 3 if left > x else edge + 3
            parts.append(f'<path d="M{x:.1f} {y:.1f}L{toe:.1f} {middle - 6:.1f}" stroke="{INK}"/>')
        parts += [
            f'<circle cx="{x:.1f}" cy="{y:.1f}" r="6" fill="{colour}"/>',
            text(edge, middle - 2, label, f'{style} fill="{colour}" font-size="13"'),
            text(edge, middle + 13, figures, style),
        ]
    return parts


def svg(results: Results) -> str | None:
    """None if no allocator has both figures on every trace."""
    points = [
        Point(name, held, ns)
        for name in LABELS
        if (held := results.mean_over_traces("footprint", "held_over_asked", name))
        and (ns := results.mean_over_traces("trace", "ns_per_call", name))
    ]
    if not points:
        return None
    plane = Plane(points)
    title = "Speed against footprint: lower left is better"
    size = f'width="{WIDTH}" height="{HEIGHT}" viewBox="0 0 {WIDTH} {HEIGHT}"'
    font = f'font-family="sans-serif" font-size="12" fill="{FAINT}"'
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} {font}>',
        f"<title>{title}</title>",
        '<rect width="100%" height="100%" fill="white"/>',
        text(LEFT, 26, title, f'font-size="16" font-weight="bold" fill="{INK}"'),
        text(LEFT, 46, f"Geometric means of {len(results.traces)} traces; {results.setup()}"),
        *plane.axes(),
        *markers(points, plane),
        "</svg>\n",
    ]
    return "\n".join(parts)
