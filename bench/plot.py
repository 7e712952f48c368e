"""The survey as an SVG picture: a panel for each kind of operation, on logarithmic axes."""

from __future__ import annotations

import math
from collections.abc import Iterator

from measures import size_name
from survey import SIZES, Curves

PANEL_WIDTH, PANEL_HEIGHT = 250, 170
COLUMNS, MARGIN = 3, 50
STYLES = {"latency": "stroke='#c8501e' stroke-dasharray='5 2'", "rate": "stroke='#1e64c8'"}
LOWEST, HIGHEST = -1, 8  # powers of two


def x_of(size: int) -> float:
    return PANEL_WIDTH * math.log2(size) / math.log2(SIZES[-1])


def y_of(speed: float) -> float:
    """A speed beyond the axis is drawn at its end, where it cannot cross another panel."""
    power = min(max(math.log2(speed), LOWEST), HIGHEST)
    return PANEL_HEIGHT * (HIGHEST - power) / (HIGHEST - LOWEST)


def panel(family: str, curves: Curves) -> Iterator[str]:
    yield f"<text y='-8' font-weight='bold'>{family}</text>"
    for speed in (2.0**power for power in range(LOWEST, HIGHEST + 1)):
        y, colour = y_of(speed), "#000" if speed == 1 else "#ddd"
        yield f"<path d='M0 {y:.0f}H{PANEL_WIDTH}' stroke='{colour}'/>"
        yield f"<text x='-5' y='{y + 4:.0f}' text-anchor='end'>{speed:g}</text>"
    for size in 1, 1 << 10, 1 << 20, SIZES[-1]:
        place = f"x='{x_of(size):.0f}' y='{PANEL_HEIGHT + 16}'"
        yield f"<text {place} text-anchor='middle'>{size_name(size)}</text>"
    for kind, style in STYLES.items():
        curve = curves[f"{family} {kind}"]
        points = " ".join(f"{x_of(size):.0f},{y_of(speed):.0f}" for size, speed in curve.items())
        yield f"<polyline fill='none' stroke-width='2' {style} points='{points}'/>"


def legend(title: str) -> Iterator[str]:
    yield f"<text y='30' font-weight='bold'>{title}</text>"
    yield "<text y='50'>Ferrule's speed as a multiple of UCX's</text>"
    for y, (kind, style) in zip((80, 100), STYLES.items(), strict=True):
        yield f"<path d='M0 {y}h30' stroke-width='2' {style}/>"
        yield f"<text x='38' y='{y + 4}'>{kind}</text>"


def picture(title: str, curves: Curves) -> str:
    families = dict.fromkeys(name.split()[0] for name in curves)
    panels = [*(panel(family, curves) for family in families), legend(title)]
    across, down = PANEL_WIDTH + MARGIN, PANEL_HEIGHT + MARGIN + 10
    size = f"{COLUMNS * across + MARGIN // 2} {math.ceil(len(panels) / COLUMNS) * down}"
    lines = [
        f"<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 {size}' font-family='sans-serif' "
        "font-size='12'>",
        "<rect width='100%' height='100%' fill='white'/>",
    ]
    for index, parts in enumerate(panels):
        x, y = MARGIN + index % COLUMNS * across, 30 + index // COLUMNS * down
        lines += [f"<g transform='translate({x} {y})'>", *parts, "</g>"]
    return "\n".join([*lines, "</svg>\n"])
