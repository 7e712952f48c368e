"""Compares Open MPI on Ferrule with Open MPI on its own shared memory."""

from __future__ import annotations

import re
import subprocess
from collections.abc import Callable
from functools import partial
from pathlib import Path

from clients import RUN_LIMIT_SECONDS, Bench, BenchError, Probe, clean_environment
from measures import MIB, SHM, floors
from table import MICROSECONDS, RATE, bandwidth, print_heading, print_row

OWN = "--mca pml ob1 --mca btl self,sm"
THROUGH_UCP = "--mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any --mca btl self"

# In the order in which mpi.c prints its figures.
ROWS = [
    ("Open MPI, 8 B latency", MICROSECONDS, 0.6, floors(SHM, "bounce", 8)),
    ("Open MPI, 8 B rate", RATE, 1.7, floors(SHM, "flow", 8)),
    ("Open MPI, 1 MiB bandwidth", bandwidth(MIB), 1.5, floors(SHM, "flow", MIB)),
]


def output_of(command: list[str | Path]) -> str:
    done = subprocess.run(
        command,
        env=clean_environment() | {"OMPI_CC": "cc"},
        capture_output=True,
        text=True,
        timeout=RUN_LIMIT_SECONDS,
    )
    if done.returncode != 0:
        raise BenchError(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def launch(bench: Bench, mpiexec: Path, options: str, *program: str | Path) -> list[float]:
    command: list[str | Path] = [mpiexec, "--allow-run-as-root", "--bind-to", "none"]
    command += options.split()
    for cpu in bench.cpus.split(","):
        command += ["-n", "1", "taskset", "-c", cpu, *program, ":"]
    return [float(word) for word in output_of(command[:-1]).partition("figures:")[2].split()[:3]]


def best_floor(bench: Bench, probes: tuple[Probe, ...]) -> float:
    return min(bench.take(probe) for probe in probes)


def print_table(bench: Bench, prefix: Path, wanted: re.Pattern[str]) -> None:
    if not any(wanted.search(title) for title, *_ in ROWS):
        return
    program, mpiexec = bench.build / "bench/mpi", prefix / "bin/mpiexec"
    output_of([prefix / "bin/mpicc", "-O2", "-o", program, Path(__file__).with_name("mpi.c")])
    print_heading("Against Open MPI's own shared memory", "ob1")
    ferrule = bench.build / "bin/ferrule"
    takers: list[Callable[[], list[float]]] = [
        partial(launch, bench, mpiexec, THROUGH_UCP, ferrule, "run", program),
        partial(launch, bench, mpiexec, OWN, program),
        lambda: [best_floor(bench, probes) for *_, probes in ROWS],
    ]
    runs = bench.alternate(takers)
    for index, (title, unit, target, _) in enumerate(ROWS):
        if wanted.search(title):
            print_row(title, unit, target, [[run[index] for run in side] for side in runs])
