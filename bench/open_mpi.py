"""Compares Open MPI on Ferrule with Open MPI on its own shared memory."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

from clients import Bench, BenchError, Probe
from measures import MIB, SHM, floors
from mpiexec import OWN, Stack, compile_program, output_of
from table import MICROSECONDS, RATE, bandwidth, print_heading, print_row

# What each of Ferrule's workers logs as it ends, if shared memory has brought it anything.
CARRIED = re.compile(r"Ferrule INFO: worker .* received frames: .*shm=[1-9]")

# In the order in which mpi.c prints its figures.
ROWS = [
    ("Open MPI, 8 B latency", MICROSECONDS, 0.6, floors(SHM, "bounce", 8)),
    ("Open MPI, 8 B rate", RATE, 1.7, floors(SHM, "flow", 8)),
    ("Open MPI, 1 MiB bandwidth", bandwidth(MIB), 1.5, floors(SHM, "flow", MIB)),
]


def launch(bench: Bench, mpiexec: Path, program: Path, on_ferrule: bool) -> list[float]:
    stack = Stack(mpiexec, "Ferrule" if on_ferrule else OWN, "Shared memory", "UCX_LOG_LEVEL=info")
    output = output_of(stack.command(bench, program))
    if on_ferrule and len(CARRIED.findall(output)) != 2:  # the prefix has a UCX of its own
        raise BenchError(f"Open MPI did not use Ferrule's shared memory at both ends:\n{output}")
    return [float(word) for word in output.partition("figures:")[2].split()[:3]]


def best_floor(bench: Bench, probes: tuple[Probe, ...]) -> float:
    return min(bench.take(probe) for probe in probes)


def print_table(bench: Bench, prefix: Path, wanted: re.Pattern[str]) -> None:
    if not any(wanted.search(title) for title, *_ in ROWS):
        return
    program, mpiexec = compile_program(bench, prefix, "mpi"), prefix / "bin/mpiexec"
    print_heading("Against Open MPI's own shared memory", "ob1")
    takers: list[Callable[[], list[float]]] = [
        partial(launch, bench, mpiexec, program, on_ferrule=True),
        partial(launch, bench, mpiexec, program, on_ferrule=False),
        lambda: [best_floor(bench, probes) for *_, probes in ROWS],
    ]
    runs = bench.alternate(takers)
    for index, (title, unit, target, _) in enumerate(ROWS):
        if wanted.search(title):
            print_row(title, unit, target, [[run[index] for run in side] for side in runs])
