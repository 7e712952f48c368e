"""Every size and every kind of operation, in search of a place where Ferrule is behind UCX."""

from __future__ import annotations

import re
from dataclasses import dataclass
from statistics import median

from clients import Bench, Probe, Route
from measures import KIB, MIB, SELF, SHM, TCP, on_ucx, perf, size_name
from table import RATE, ratios

MOST_BEHIND = 1.15  # in time
SIZES = [1 << power for power in range(27)]
ROUTES = {"Shared memory": SHM, "TCP": TCP}
TESTS = {
    "tag latency": "tag_lat",
    "tag rate": "tag_bw",
    "AM latency": "ucp_am_lat",
    "AM rate": "ucp_am_bw",
    "stream latency": "stream_lat",
    "stream rate": "stream_bw",
    "put latency": "ucp_put_lat",
    "put rate": "ucp_put_bw",
    "get latency": "ucp_get -O 1",
    "get rate": "ucp_get",
}

VARIANTS = [
    ("unexpected", "tag_lat tag_bw", "-U"),
    ("synchronous", "tag_sync_lat tag_sync_bw", ""),
    ("with a header", "ucp_am_lat ucp_am_bw", "-H 16"),
    ("the program's memory", "ucp_put_lat ucp_put_bw ucp_get", "--own-memory"),
]

# For each test, Ferrule's speed as a multiple of UCX's at each size.
Curves = dict[str, dict[int, float]]


def probe_of(route: Route, test: str, size: int) -> Probe:
    name, _, options = test.partition(" ")
    return perf(route, name, size, options)


def other_probes(route: Route) -> dict[str, Probe]:
    probes = {}
    for test in "ucp_add", "ucp_fadd", "ucp_swap", "ucp_cswap":
        for size in 4, 8:
            probes[f"{test}, {size} B, latency"] = perf(route, test, size, "-O 1")
        probes[f"{test}, 8 B, rate"] = perf(route, test, 8)
    for mode, options in ("sleeping", "-E sleep"), ("multi-threaded", "-M multi"):
        for title, test in TESTS.items():
            name, _, window = test.partition(" ")
            for size in (8, 64 * KIB, MIB) if name.startswith("tag") else (8,):
                probe = perf(route, name, size, f"{window} {options}")
                probes[f"{mode}, {title}, {size_name(size)}"] = probe
    probes["woken from a real sleep"] = Probe("Ferrule", route, "wake-up 100")
    for title, tests, options in VARIANTS:
        for test in tests.split():
            for size in 8, 4 * KIB, MIB:
                probes[f"{title}, {test}, {size_name(size)}"] = perf(route, test, size, options)
    if route == SHM:
        probes["two threads on one worker"] = Probe("Ferrule", SELF, "shared-worker {count}", True)
    return probes


@dataclass
class Survey:
    bench: Bench
    wanted: re.Pattern[str]
    behind: list[str]

    def one_set(self, probe: Probe) -> float:
        return median(ratios(RATE, *self.bench.compare([probe, on_ucx(probe)])))

    def speed(self, title: str, probe: Probe) -> float | None:
        """A point that seems behind is measured again, and the second set is the one shown."""
        if not self.wanted.search(title):
            return None
        first = self.one_set(probe)
        second = self.one_set(probe) if first < 1 / MOST_BEHIND else first
        if second < 1 / MOST_BEHIND:
            self.behind.append(f"{title}: {first:.2f}, then {second:.2f}")
        return second

    def print_sizes(self, place: str) -> Curves:
        curves: Curves = {title: {} for title in TESTS}
        print(f"\n{place}: Ferrule's speed as a multiple of UCX's")
        for line in zip(*(title.split() for title in TESTS), strict=True):
            print(f"{'':8}", *(f"{word:>7}" for word in line))
        for size in SIZES:
            for title, test in TESTS.items():
                name = f"{place}, {title}, {size_name(size)}"
                if speed := self.speed(name, probe_of(ROUTES[place], test, size)):
                    curves[title][size] = speed
            cells = [f"{c[size]:7.2f}" if size in c else f"{'':7}" for c in curves.values()]
            if any(size in curve for curve in curves.values()):
                print(f"{size_name(size):>8}", *cells, flush=True)
        return curves

    def print_others(self, place: str) -> None:
        print()
        for title, probe in other_probes(ROUTES[place]).items():
            if speed := self.speed(f"{place}, {title}", probe):
                print(f"{f'{place}, {title}':56} {speed:7.2f}", flush=True)

    def print_verdict(self) -> None:
        print(f"\nMore than {MOST_BEHIND - 1:.0%} behind in two sets:", end=" ")
        print("\n  ".join(["MISSED", *self.behind]) if self.behind else "nowhere")
