"""Compares Ferrule with UCX: one client binary, two pinned processes, short alternating runs."""

from __future__ import annotations

import argparse
import contextlib
import math
import os
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import batches
import fabric
import links
import measures
import open_mpi
import patterns
import plot
import programs
from clients import Bench, BenchError, Probe
from survey import ROUTES, Survey
from table import TITLE_WIDTH, print_heading, print_row

TABLES = [
    "patterns",
    "programs",
    "nixl",
    "peers",
    "targets",
    "touched",
    "mpi",
    "scale",
    "links",
    "fabric",
    "survey",
]


def print_measures(
    bench: Bench, heading: str, other: str, rows: list[measures.Measure], wanted: re.Pattern[str]
) -> None:
    print_heading(heading, other)
    for row in rows:
        if wanted.search(row.title):
            figures = bench.compare([row.ours, row.theirs, *row.floors])
            print_row(row.title, row.unit, row.target, figures)


def print_footprints(bench: Bench, wanted: re.Pattern[str]) -> None:
    print()
    for title, line, limit in measures.FOOTPRINTS:
        if wanted.search(title):
            figure = bench.take(Probe("Ferrule", measures.SHM, line, fresh=True))
            verdict = f"at most {limit}: {'met' if figure <= limit else 'MISSED'}"
            print(f"{title:{TITLE_WIDTH}} {figure:8.10g}  {verdict}", flush=True)


def print_survey(bench: Bench, wanted: re.Pattern[str], plots: Path) -> None:
    survey = Survey(bench, wanted, behind=[])
    for place in ROUTES:
        plot.draw(
            place, survey.print_sizes(place), plots / f"{place.lower().replace(' ', '-')}.svg"
        )
        survey.print_others(place)
    survey.print_verdict()
    print(f"The plots are in {plots}")


def print_tables(bench: Bench, args: argparse.Namespace) -> None:
    print(f"Medians of {bench.rounds} alternating runs of {bench.seconds} s on CPUs {bench.cpus}")
    for name, folder in bench.folders.items():
        print(f"{name}: {folder}")
    if "patterns" in args.tables:
        patterns.print_tables(bench, args.ucx, args.filter)
    if "programs" in args.tables:
        programs.print_tables(bench, args.filter)
    if "nixl" in args.tables:
        batches.print_tables(replace(bench, rounds=math.ceil(bench.rounds / 3)), args.filter)
    if "peers" in args.tables:
        with contextlib.closing(replace(bench, clients={})) as crowded:
            print_measures(crowded, "Many peers", "UCX", measures.MANY_PEERS, args.filter)
    if "targets" in args.tables:
        print_measures(bench, "Against UCX", "UCX", measures.AGAINST_UCX, args.filter)
    if "touched" in args.tables:
        print_measures(bench, "Buffers written and read", "UCX", measures.TOUCHED, args.filter)
    if "mpi" in args.tables:
        open_mpi.print_table(bench, args.ucx, args.filter)
    if "scale" in args.tables:
        print_measures(bench, "8 B latency", "Without", measures.AGAINST_ITSELF, args.filter)
        print_footprints(bench, args.filter)
    if "links" in args.tables:  # the shaping sets these figures, so a few long runs are enough
        rounds = math.ceil(bench.rounds / 7)
        links.print_tables(replace(bench, rounds=rounds, seconds=bench.seconds * 7.5), args.filter)
    if "fabric" in args.tables:  # fi_pingpong times its connecting too, which must not show
        fabric.print_latencies(replace(bench, seconds=bench.seconds * 25, counts={}), args.filter)
        fabric.print_windows(replace(bench, seconds=bench.seconds * 10, counts={}), args.filter)
    if "survey" in args.tables:
        rounds = math.ceil(bench.rounds / 3)
        brief = replace(bench, rounds=rounds, seconds=bench.seconds / 4, counts={})
        print_survey(brief, args.filter, bench.build / "bench")


def enter_network_namespace() -> None:
    """Starts again where loopback is the only interface, so that neither library picks another."""
    unshare = ["unshare", "-n" if os.geteuid() == 0 else "-Urn"]
    try:
        subprocess.run([*unshare, "ip", "link", "set", "lo", "up"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise BenchError(
            f"cannot make a network namespace ({error}); --no-namespace runs without one"
        ) from error
    script = 'ip link set lo up && exec "$@"'
    again = [sys.executable, *sys.argv, "--no-namespace"]
    os.execvp(unshare[0], [*unshare, "sh", "-c", script, "sh", *again])


def default_cpus() -> str:
    """The first two allowed CPUs, on different cores if there are two."""
    first, *others = sorted(os.sched_getaffinity(0))
    if not others:
        raise BenchError("the comparison needs two CPUs")

    def core(cpu: int) -> str:
        siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        return siblings.read_text() if siblings.exists() else str(cpu)

    return f"{first},{next((cpu for cpu in others if core(cpu) != core(first)), others[0])}"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", help=f"any of: {', '.join(TABLES)} (all)")
    parser.add_argument("--build", type=Path, required=True, help="Ferrule's build folder")
    parser.add_argument("--ucx", type=Path, required=True, help="the prefix of UCX and Open MPI")
    parser.add_argument("--filter", default="", help="only the rows that match this expression")
    parser.add_argument(
        "--rounds",
        type=int,
        default=21,
        help="turns for each row; a third for NIXL and the survey, a seventh for links (21)",
    )
    parser.add_argument(
        "--seconds", type=float, default=0.04, help="a run's length; a quarter in the survey (0.04)"
    )
    parser.add_argument("--cpus", help="the client's and the server's CPU, as in 0,2")
    parser.add_argument(
        "--no-namespace", action="store_true", help="stay in this network namespace"
    )
    args = parser.parse_args()

    if args.rounds < 1 or not 0 < args.seconds <= 10:
        parser.error("--rounds must be at least 1, and --seconds above 0 and at most 10")
    if args.cpus and not re.fullmatch(r"\d+,\d+", args.cpus):
        parser.error("--cpus takes two numbers, as in 0,2")
    args.tables = args.tables or TABLES
    if not set(args.tables) <= set(TABLES):
        parser.error(f"the tables are: {', '.join(TABLES)}")
    try:
        args.filter = re.compile(args.filter, re.IGNORECASE)
    except re.error as error:
        parser.error(f"--filter: {error}")
    return args


def main() -> None:
    args = parse_arguments()
    build, args.ucx = args.build.resolve(), args.ucx.resolve()
    folders = {"Ferrule": build / "lib/ferrule", "UCX": args.ucx / "lib"}
    for needed in [build / "bench/bench_client", *(f / "libucp.so.0" for f in folders.values())]:
        if not needed.exists():
            raise BenchError(f"{needed} does not exist")
    if "nixl" in args.tables:
        batches.install()
    if not args.no_namespace:
        enter_network_namespace()
    bench = Bench(build, folders, args.cpus or default_cpus(), args.rounds, args.seconds)
    with contextlib.closing(bench):
        print_tables(bench, args)


if __name__ == "__main__":
    try:
        main()
    except BenchError as problem:
        sys.exit(f"compare.py: {problem}")
