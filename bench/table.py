"""One row of a comparison, from the figures of its alternating runs."""

from __future__ import annotations

from dataclasses import dataclass
from statistics import median

TITLE_WIDTH = 50


@dataclass(frozen=True)
class Unit:
    """How the seconds for one message are shown."""

    name: str
    scale: float
    is_time: bool

    def show(self, seconds: float) -> float:
        return seconds * self.scale if self.is_time else self.scale / seconds


MICROSECONDS = Unit("us", 1e6, is_time=True)
MILLISECONDS = Unit("ms", 1e3, is_time=True)
RATE = Unit("M/s", 1e-6, is_time=False)


def bandwidth(size: int) -> Unit:
    return Unit("GB/s", size / 1e9, is_time=False)


def ratios(unit: Unit, ours: list[float], theirs: list[float]) -> list[float]:
    return [unit.show(a) / unit.show(b) for a, b in zip(ours, theirs, strict=True)]


def meets(unit: Unit, ratio: float, target: float) -> bool:
    return ratio <= target if unit.is_time else ratio >= target


def print_heading(title: str, other: str) -> None:
    print(
        f"\n{title:{TITLE_WIDTH}} {'Ferrule':>8} {other:>8} {'Floor':>8} {'':4} {'Ratio':>6} "
        f"{'Range':>11} {'Floor/other':>11}  Target"
    )


def print_row(title: str, unit: Unit, target: float | None, figures: list[list[float]]) -> None:
    """`figures` holds Ferrule's, the other's, and those of any floors, of which the best counts."""
    ours, theirs, *floors = figures
    each = ratios(unit, ours, theirs)
    floor_figure = floor_ratio = verdict = ""
    if floors:
        floor = min(floors, key=median)
        floor_figure = f"{unit.show(median(floor)):.3f}"
        floor_ratio = f"{median(ratios(unit, floor, theirs)):.2f}"
    if target is not None:
        verdict = f"{'at most' if unit.is_time else 'at least'} {target}: "
        verdict += "met" if meets(unit, median(each), target) else "MISSED"
    print(
        f"{title:{TITLE_WIDTH}} {unit.show(median(ours)):8.3f} {unit.show(median(theirs)):8.3f} "
        f"{floor_figure:>8} {unit.name:4} {median(each):6.3f} "
        f"{f'{min(each):.2f}-{max(each):.2f}':>11} {floor_ratio:>11}  {verdict}",
        flush=True,
    )
