"""Two hosts with several links: how much of them a library uses, and how long a fault stops it."""

from __future__ import annotations

import contextlib
import re
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from statistics import median

import hosts
from clients import STALL_LIMIT_SECONDS, Bench, Client, Route, TrafficError
from hosts import Host, Network
from measures import MIB, TUNED_TCP
from table import MICROSECONDS, MILLISECONDS, TITLE_WIDTH, Unit, verdict

MEGABYTES = Unit("MB/s", MIB / 1e6, is_time=False)
WINDOW = 16
WARM_UP_SHARE = 1.5  # of a run's length

ONE, FAST, TWO = Network((1000,)), Network((4000,)), Network((1000, 1000))
FLOW_CAP = 500

# UCX stripes messages over two devices by default, but puts and gets only when asked. Its
# error handling is the PEER mode: in the FAILOVER mode it finds no protocol for a send over TCP.
SETTINGS = {"Ferrule": "UCX_TLS=tcp", "UCX": f"{TUNED_TCP.settings} UCX_MAX_RMA_RAILS=2"}

Fault = Callable[[list[Host], str], None]


@dataclass(frozen=True)
class Row:
    title: str
    network: Network
    bases: tuple[Network, ...] = ()  # the sum of Ferrule's figures on these is what it must beat
    target: float | None = None
    line: str = f"steady {{times}} -t tag_bw -s {MIB} -O {WINDOW}"
    unit: Unit = MEGABYTES
    noisy: bool = False  # the processor sets the figure, and not the shaping
    ucx: str = ""  # settings with which UCX does better


def accesses(title: str, test: str) -> Row:
    line = f"steady {{times}} -t {test} -s {MIB} -O {WINDOW}"
    return Row(f"Two links, {title}, over one", TWO, (ONE,), 1.8, line)


ROWS = [
    Row("One link of 1 Gbit/s", ONE),
    Row("Two links of 1 Gbit/s, over one", TWO, (ONE,), 1.8),
    # Every veth claims 10 Gbit/s, so UCX would split evenly, and get half of what one link gives.
    Row(
        "Links of 1 and 4 Gbit/s, over their sum",
        Network((1000, 4000)),
        (ONE, FAST),
        0.85,
        ucx="UCX_NET_DEVICES=link1",
    ),
    Row(
        f"{FLOW_CAP} Mbit/s for each flow, over one flow",
        Network((0,), flow_cap=FLOW_CAP),
        (Network((FLOW_CAP,)),),
        3,
    ),
    # Equal speeds differ by a few hundredths from run to run.
    Row("Two addresses on one wire, over one", replace(ONE, addresses=2), (ONE,), 0.95),
    Row(
        "Two interfaces behind one bottleneck, over one",
        Network((0, 0), bottleneck=1000),
        (Network((0,), bottleneck=1000),),
        0.95,
    ),
    Row("One link with no limit", Network((0,)), noisy=True),
    accesses("puts", "ucp_put_bw"),
    accesses("gets", "ucp_get"),
    Row(
        "Two links, 8 B latency after large ones, over one",
        TWO,
        (ONE,),
        1.1,
        "after-large {times}",
        MICROSECONDS,
        noisy=True,
    ),
]

# A title, the fault, and the milliseconds that the pause may last.
FAULTS: list[tuple[str, Fault, int | None]] = [
    ("no fault", hosts.no_fault, None),
    ("a reset", hosts.reset, 50),
    ("a link down", hosts.take_down, 50),
    ("a silent path", hosts.silence, 2000),
]
SHAPES = {"a ping-pong": "pause 8 1", "a stream": f"pause {MIB} 4"}


def start(bench: Bench, library: str, network: Network, ends: list[Host], more: str = "") -> Client:
    settings = f"{SETTINGS[library]} UCX_NET_DEVICES={','.join(network.devices)} {more}"
    route = Route(settings, "tcp", hosts=tuple(host.pid for host in ends))
    return Client(bench.build / "bench/bench_client", bench.cpus, bench.folders[library], route)


def take(bench: Bench, library: str, network: Network, line: str, more: str = "") -> float:
    """Each run has new hosts, since the kernel remembers what earlier connections met."""
    times = f"{bench.seconds * WARM_UP_SHARE * 1e3:.0f} {bench.seconds * 1e3:.0f}"
    with (
        hosts.two_hosts(network) as ends,
        contextlib.closing(start(bench, library, network, ends, more)) as client,
    ):
        return client.run(line.format(times=times))


def measure(bench: Bench, row: Row) -> list[list[float]]:
    """Ferrule's figures, UCX's without and with error handling, and those of each base."""
    watched = f"{row.line} -e"
    others = [
        partial(take, bench, "UCX", row.network, line, row.ucx) for line in (row.line, watched)
    ]
    others += [partial(take, bench, "Ferrule", base, watched) for base in row.bases]
    # These fill what links they use, and repeat to a hundredth, so one run serves for all rounds.
    takers: list[Callable[[], float]] = [partial(take, bench, "Ferrule", row.network, watched)]
    for other in others:
        takers.append(other if row.noisy else cache(other))
    seconds = bench.alternate(takers)
    return [[row.unit.show(each) for each in side] for side in seconds]


def print_row(bench: Bench, row: Row) -> None:
    figures = measure(bench, row)
    text = " ".join(f"{median(side):8.1f}" for side in figures[:3])
    if row.bases:
        base = [sum(parts) for parts in zip(*figures[3:], strict=True)]
        each = [ours / other for ours, other in zip(figures[0], base, strict=True)]
        spread = f"{min(each):.2f}-{max(each):.2f}"
        text += f" {median(base):8.1f} {row.unit.name:4} {median(each):6.2f} {spread:>11}"
        text += f"  {verdict(row.unit, median(each), row.target)}"
    else:
        text += f" {'':8} {row.unit.name}"
    print(f"{row.title:{TITLE_WIDTH}} {text}", flush=True)


def harm(bench: Bench, ends: list[Host], fault: Fault, client: Client) -> None:
    device = ends[0].busiest_device()
    client.tell()
    time.sleep(bench.seconds * WARM_UP_SHARE)
    fault(ends, device)
    time.sleep(bench.seconds / 2)
    client.tell()


def pause(bench: Bench, library: str, line: str, fault: Fault) -> float | None:
    """Returns None if the traffic did not go on."""
    with (
        hosts.two_hosts(TWO) as ends,
        contextlib.closing(start(bench, library, TWO, ends)) as client,
    ):
        try:
            return client.run(line, partial(harm, bench, ends, fault, client))
        except TrafficError:
            if fault is hosts.no_fault:
                raise
            return None


def pauses(bench: Bench, library: str, line: str, fault: Fault) -> list[float]:
    """The milliseconds in every round, or none if the traffic once failed to go on."""
    figures = []
    for _ in range(bench.rounds):
        seconds = pause(bench, library, line, fault)
        if seconds is None:
            return []
        figures.append(MILLISECONDS.show(seconds))
    return figures


def print_pause(bench: Bench, title: str, line: str, fault: Fault, limit: int | None) -> None:
    ours, theirs = (pauses(bench, library, line, fault) for library in SETTINGS)
    text = " ".join(f"{median(side):8.1f}" if side else f"{'fails':>8}" for side in (ours, theirs))
    spread = f"{min(ours):.1f}-{max(ours):.1f}" if ours else ""
    outcome = verdict(MILLISECONDS, median(ours) if ours else float("inf"), limit)
    print(f"{title:{TITLE_WIDTH}} {text} ms   {spread:>13}  {outcome}", flush=True)


def print_tables(bench: Bench, wanted: re.Pattern[str]) -> None:
    print(
        f"\n{'Links (-e: with error handling, as Ferrule is)':{TITLE_WIDTH}} {'Ferrule':>8} "
        f"{'UCX':>8} {'UCX -e':>8} {'Base':>8} {'':4} {'Ratio':>6} {'Range':>11}  Target"
    )
    for row in ROWS:
        if wanted.search(row.title):
            print_row(bench, row)

    heading = f"Two links (fails: an error, or {STALL_LIMIT_SECONDS} s of nothing)"
    print(f"\n{heading:{TITLE_WIDTH}} {'Ferrule':>8} {'UCX -e':>8} {'':4} {'Range':>13}  Target")
    for cause, fault, limit in FAULTS:
        for shape, line in SHAPES.items():
            if wanted.search(title := f"Pause in {shape}, {cause}"):
                print_pause(bench, title, line, fault, limit)
