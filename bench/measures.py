"""The rows that compare two probes: what each measures, and the ratio that it should reach."""

from __future__ import annotations

from dataclasses import dataclass, replace

from clients import Probe, Route
from table import MICROSECONDS, MILLISECONDS, NANOSECONDS, RATE, Unit, bandwidth

KIB, MIB = 1 << 10, 1 << 20
WINDOW = 64

SHM = Route("UCX_NET_DEVICES=lo", "posix sysv")
TCP = Route("UCX_NET_DEVICES=lo UCX_TLS=tcp", "tcp")
SELF = replace(SHM, transports="self")
ANY = replace(SHM, transports="posix sysv tcp")
TUNED_TCP = Route(f"{TCP.settings} UCX_TCP_TX_SEG_SIZE=256k UCX_TCP_RX_SEG_SIZE=256k", "tcp")


@dataclass(frozen=True)
class Measure:
    title: str
    unit: Unit
    target: float | None  # for the ratio: the most for a time, otherwise the least
    ours: Probe
    theirs: Probe
    floors: tuple[Probe, ...] = ()


def size_name(size: int) -> str:
    if size >= MIB:
        return f"{size // MIB} MiB"
    return f"{size // KIB} KiB" if size >= KIB else f"{size} B"


def warm_up_count(route: Route, size: int) -> int:
    """However short the run, its warm-up touches all of either library's buffers once."""
    return max(1, min(300 if route.transports == "tcp" else 2500, 16 * MIB // size))


def perf(route: Route, test: str, size: int, options: str = "") -> Probe:
    warm_up = warm_up_count(route, size)
    line = f"perf -t {test} -s {size} -O {WINDOW} -w {warm_up} -n {{count}} {options}"
    return Probe("Ferrule", route, line, bounces=test.endswith("_lat"), fewest=max(2, warm_up // 2))


def on_ucx(probe: Probe, route: Route | None = None) -> Probe:
    return replace(probe, library="UCX", route=route or probe.route)


def floors(route: Route, shape: str, size: int) -> tuple[Probe, ...]:
    others = ["halves"] if size > 8 * KIB else ["cell"] if shape == "bounce" else []
    kinds = ["tcp"] if route == TCP else ["ring", *others]
    return tuple(
        Probe("Ferrule", route, f"floor-{kind} {shape} {size} {{count}}", shape == "bounce")
        for kind in kinds
    )


def tags(route: Route, kind: str, size: int, target: float | None, options: str = "") -> Measure:
    """`kind` is latency, rate or bandwidth."""
    unit = {"latency": MICROSECONDS, "rate": RATE, "bandwidth": bandwidth(size)}[kind]
    probe = perf(route, "tag_lat" if unit.is_time else "tag_bw", size, options)
    title = f"{'TCP' if route == TCP else 'Shared memory'}, {size_name(size)} {kind}"
    floor = () if options else floors(route, "bounce" if unit.is_time else "flow", size)
    return Measure(title, unit, target, probe, on_ucx(probe), floor)


def against_tuned(size: int, target: float) -> Measure:
    measure = tags(TCP, "bandwidth", size, target)
    title = f"{measure.title}, UCX with 256k segments"
    return replace(measure, title=title, theirs=on_ucx(measure.ours, TUNED_TCP))


def matching(title: str, masks: str) -> Measure:
    """UCX searches a list for any mask but the full one, for minutes; so it is given that one."""
    ours, exact = (Probe("Ferrule", SHM, f"matching {kind} 100000") for kind in (masks, "exact"))
    return Measure(f"Match among 100,000: {title}", MICROSECONDS, 0.3, ours, on_ucx(exact))


def startup(title: str, fresh: bool) -> Measure:
    probe = Probe("Ferrule", SHM, "startup", fresh=fresh)
    return Measure(f"ucp_init to first message, {title}", MILLISECONDS, 0.1, probe, on_ucx(probe))


def silent_peers(title: str, route: Route, count: int) -> Measure:
    crowded, alone = (Probe("Ferrule", route, f"silent-peers {n} {count}") for n in (1000, 0))
    return Measure(f"{title}, 1,000 silent peers", MICROSECONDS, 1.1, crowded, alone)


def crowd(peers: int) -> list[Measure]:
    """Every row of one crowd, since making it takes UCX long."""
    rows = [
        ("a silent one to a busy worker", MICROSECONDS, 1.2, f"silent-peer {peers} 100"),
        ("a round trip with each in turn", MICROSECONDS, 1.0, f"in-turn {peers} {20000 // peers}"),
        ("an empty progress call", NANOSECONDS, 2.0, f"idle {peers} progress 200000"),
        ("an empty flush", NANOSECONDS, 2.0, f"idle {peers} flush 50000"),
    ]
    return [
        Measure(f"{peers:,} peers, {title}", unit, target, probe, on_ucx(probe))
        for title, unit, target, line in rows
        for probe in [Probe("Ferrule", SHM, line)]
    ]


MANY_PEERS = [*crowd(16), *crowd(127), *crowd(1000)]

PLAIN, WATCHED = perf(SHM, "tag_lat", 8), perf(SHM, "tag_lat", 8, "-e")

AGAINST_UCX = [
    tags(SHM, "latency", 8, 0.85),
    tags(SHM, "latency", 4 * KIB, 0.9),
    tags(SHM, "latency", 64 * KIB, 0.75),
    Measure(
        "Shared memory, 8 B latency, error handling",
        MICROSECONDS,
        0.1,
        WATCHED,
        on_ucx(WATCHED, ANY),
        floors(SHM, "bounce", 8),
    ),
    tags(SHM, "rate", 8, 1.5),
    tags(SHM, "bandwidth", MIB, 1.6),
    matching("exact tags", "exact"),
    matching("MPICH's mask", "mpich"),
    matching("any source", "any-source"),
    startup("new process", fresh=True),
    startup("once more", fresh=False),
    tags(TCP, "latency", 8, 0.9),
    tags(TCP, "rate", 8, 5),
    tags(TCP, "bandwidth", MIB, 3),
    against_tuned(64 * KIB, 1.3),
    against_tuned(MIB, 0.95),
]

TOUCHED = [
    tags(route, kind, size, None, "--touch")
    for route in (SHM, TCP)
    for kind, size in [
        ("latency", 8),
        ("latency", 4 * KIB),
        ("latency", 64 * KIB),
        ("latency", MIB),
        ("rate", 8),
        ("bandwidth", 64 * KIB),
        ("bandwidth", MIB),
    ]
]

AGAINST_ITSELF = [
    Measure("Shared memory, error handling", MICROSECONDS, 1.1, WATCHED, PLAIN),
    silent_peers("Shared memory", SHM, 400_000),
    silent_peers("TCP", TCP, 15_000),
]

# What one run of Ferrule's shows: a title, the probe, and the figure that it must not exceed.
FOOTPRINTS = [
    ("Bytes for each of 10,000 unused endpoints", "unused-endpoints bytes 10000", KIB),
    ("Descriptors for each", "unused-endpoints descriptors 10000", 0),
    ("Bytes for each rank of a 64-rank all-to-all", "all-to-all 64", 8 * MIB),
]
