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

# What each of Ferrule's workers logs as it ends, if shared memory has brought it anything.
CARRIED = re.compile(r"Ferrule INFO: worker .* received frames: .*shm=[1-9]")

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
    return done.stdout + done.stderr


def launch(bench: Bench, mpiexec: Path, program: Path, on_ferrule: bool) -> list[float]:
    command: list[str | Path] = [mpiexec, "--allow-run-as-root", "--bind-to", "none"]
    command += (THROUGH_UCP if on_ferrule else OWN).split()
    ferrule = f"{bench.build}/bin/ferrule"
    wrapper = ["env", "UCX_LOG_LEVEL=info", ferrule, "run"] if on_ferrule else []
    for cpu in bench.cpus.split(","):
        command += ["-n", "1", "taskset", "-c", cpu, *wrapper, program, ":"]
    output = output_of(command[:-1])
    if on_ferrule and len(CARRIED.findall(output)) != 2:  # the prefix has a UCX of its own
        raise BenchError(f"Open MPI did not use Ferrule's shared memory at both ends:\n{output}")
    return [float(word) for word in output.partition("figures:")[2].split()[:3]]


def best_floor(bench: Bench, probes: tuple[Probe, ...]) -> float:
    return min(bench.take(probe) for probe in probes)


def print_table(bench: Bench, prefix: Path, wanted: re.Pattern[str]) -> None:
    if not any(wanted.search(title) for title, *_ in ROWS):
        return
    program, mpiexec = bench.build / "bench/mpi", prefix / "bin/mpiexec"
    output_of([prefix / "bin/mpicc", "-O2", "-o", program, Path(__file__).with_name("mpi.c")])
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
