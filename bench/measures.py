"""The rows of `make bench`: what each measures, and the ratio to UCX that it should reach."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Route:
    """A way between the two processes."""

    settings: dict[str, str]
    transports: set[str]  # one of these must turn out to carry the messages


@dataclass(frozen=True)
class Figure:
    """A number worked out from the client's final CSV row."""

    unit: str
    column: str
    scale: float
    is_time: bool = False

    @property
    def messages_per_iteration(self) -> int:
        return 2 if self.is_time else 1

    def read(self, row: dict[str, str]) -> float:
        value = float(row[self.column])
        return self.scale / value if self.is_time else self.scale * value


@dataclass(frozen=True)
class Measure:
    title: str
    route: Route
    options: str  # for `ferrule perf`
    figure: Figure
    target: float  # Ferrule / UCX: the most for a time, otherwise the least

    def verdict(self, ratio: float) -> str:
        met = ratio <= self.target if self.figure.is_time else ratio >= self.target
        bound = "at most" if self.figure.is_time else "at least"
        return f"{bound} {self.target}: {'met' if met else 'MISSED'}"


SHM = Route({"UCX_NET_DEVICES": "lo"}, {"posix", "sysv"})
TCP = Route({"UCX_NET_DEVICES": "lo", "UCX_TLS": "tcp"}, {"tcp"})

# The latency column has three decimals, too few at 0.1 us, so the time comes from the rate.
LATENCY = Figure("us", "overall_mr", 1e6, is_time=True)
RATE = Figure("M/s", "overall_mr", 1e-6)
BANDWIDTH = Figure("GB/s", "overall_bw", 2**20 / 1e9)

MEASURES = [
    Measure("Shared memory, 8 B latency", SHM, "-t tag_lat -s 8", LATENCY, 1.1),
    Measure("Shared memory, 8 B rate", SHM, "-t tag_bw -s 8 -O 64", RATE, 0.9),
    Measure("Shared memory, 1 MiB bandwidth", SHM, "-t tag_bw -s 1M -O 64", BANDWIDTH, 0.9),
    Measure("TCP, 8 B latency", TCP, "-t tag_lat -s 8", LATENCY, 1.1),
    Measure("TCP, 8 B rate", TCP, "-t tag_bw -s 8 -O 64", RATE, 0.9),
    Measure("TCP, 1 MiB bandwidth", TCP, "-t tag_bw -s 1M -O 64", BANDWIDTH, 0.9),
]
