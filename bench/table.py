"""One row of a comparison, from the figures of its alternating runs."""

from __future__ import annotations

from dataclasses import dataclass
from statistics import geometric_mean, median

TITLE_WIDTH = 50


@dataclass(frozen=True)
class Unit:
    """How the seconds for one message are shown."""

    name: str
    scale: float
    is_time: bool

    def show(self, seconds: float) -> float:
        return seconds * self.scale if self.is_time else self.scale / seconds


NANOSECONDS = Unit("ns", 1e9, is_time=True)
MICROSECONDS = Unit("us", 1e6, is_time=True)
MILLISECONDS = Unit("ms", 1e3, is_time=True)
RATE = Unit("M/s", 1e-6, is_time=False)


def bandwidth(size: int) -> Unit:
    return Unit("GB/s", size / 1e9, is_time=False)


def ratios(unit: Unit, ours: list[float], theirs: list[float]) -> list[float]:
    return [unit.show(a) / unit.show(b) for a, b in zip(ours, theirs, strict=True)]


def meets(unit: Unit, ratio: float, target: float) -> bool:
    return ratio <= target if unit.is_time else ratio >= target


def verdict(unit: Unit, ratio: float, target: float | None) -> str:
    if target is None:
        return ""
    outcome = "met" if meets(unit, ratio, target) else "MISSED"
    return f"{'at most' if unit.is_time else 'at least'} {target}: {outcome}"


def print_heading(title: str, other: str) -> None:
    print(
        f"\n{title:{TITLE_WIDTH}} {'Ferrule':>8} {other:>8} {'Floor':>8} {'':4} {'Ratio':>6} "
        f"{'Range':>11} {'Floor/other':>11}  Target"
    )


def print_row(title: str, unit: Unit, target: float | None, figures: list[list[float]]) -> None:
    """`figures` holds Ferrule's, the other's, and those of any floors, of which the best counts."""
    ours, theirs, *floors = figures
    each = ratios(unit, ours, theirs)
    floor_figure = floor_ratio = ""
    if floors:
        floor = min(floors, key=median)
        floor_figure = f"{unit.show(median(floor)):.3f}"
        floor_ratio = f"{median(ratios(unit, floor, theirs)):.2f}"
    print(
        f"{title:{TITLE_WIDTH}} {unit.show(median(ours)):8.3f} {unit.show(median(theirs)):8.3f} "
        f"{floor_figure:>8} {unit.name:4} {median(each):6.3f} "
        f"{f'{min(each):.2f}-{max(each):.2f}':>11} {floor_ratio:>11}  "
        f"{verdict(unit, median(each), target)}",
        flush=True,
    )


# A contest has three sides: Ferrule, UCX, and Open MPI's own transport.


def print_contest_heading(title: str) -> None:
    print(
        f"\n{title:{TITLE_WIDTH}} {'Ferrule':>8} {'UCX':>8} {'Own':>8} {'':4} {'Of UCX':>6} "
        f"{'Of faster':>9}  Target"
    )


def print_contest_row(
    title: str, unit: Unit, target: float | None, figures: list[list[float]]
) -> tuple[float, float]:
    """Returns Ferrule's time over UCX's, and over that of the faster of the two others."""
    of_ucx, of_own = (median(ratios(unit, figures[0], theirs)) for theirs in figures[1:])
    times = " ".join(f"{unit.show(median(side)):8.2f}" for side in figures)
    print(
        f"{title:{TITLE_WIDTH}} {times} {unit.name:4} {of_ucx:6.2f} {max(of_ucx, of_own):9.2f}  "
        f"{verdict(unit, of_ucx, target)}",
        flush=True,
    )
    return of_ucx, max(of_ucx, of_own)


def print_contest_mean(rows: list[tuple[float, float]], target: float) -> None:
    of_ucx, of_faster = (geometric_mean(column) for column in zip(*rows, strict=True))
    print(
        f"{'Geometric mean':{TITLE_WIDTH + 32}} {of_ucx:6.2f} {of_faster:9.2f}  "
        f"{verdict(MICROSECONDS, of_faster, target)}",
        flush=True,
    )
