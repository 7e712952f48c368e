"""Clients that must notice nothing while their TCP connections are reset."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import mpi
import nixl_cases
import services
from case import Case, Failure, Job, Route, execute
from installs import ROOT, scratch_folder
from mpi_libraries import TCP, install

# A launcher's own connections would not survive, so the workers listen where nothing else does.
WORKER_PORTS = (7000, 7099)
ALL_PORTS = (1, 65535)

# A liquid is chaotic: one wrong bit in any step would soon change every digit.
LAMMPS_INPUT = ROOT / "bench/liquid.lammps"
LAMMPS_SIZES = ["-var", "length", "8", "-var", "width", "8", "-var", "steps", "1500"]
LAMMPS_ROWS = 16


def check_resets(check: Callable[[str, Path], Counter], output: str, folder: Path) -> Counter:
    counts = check(output, folder)
    if not (folder / "resets").read_text():
        raise Failure("no connection was reset: the kernel needs CONFIG_INET_DIAG_DESTROY")
    if not any("resumed" in log.read_text(errors="replace") for log in folder.glob("*.log")):
        raise Failure("no process said that it had resumed a connection")
    return counts


def under_resets(ports: tuple[int, int], prepare: Callable[[list], Job], ferrule: list) -> Job:
    job = prepare(ferrule)
    return replace(
        job,
        command=[ROOT / "tests/clients/resetting.sh", *map(str, ports), *job.command],
        check=partial(check_resets, job.check),
        environment=job.environment | {"UCX_TCP_PORT_RANGE": "{}-{}".format(*WORKER_PORTS)},
    )


def thermodynamics(output: str) -> list[str]:
    table = re.search(r"^ *Step.*?\n(.*?)^Loop time", output, re.MULTILINE | re.DOTALL)
    rows = table[1].splitlines() if table else []
    if len(rows) != LAMMPS_ROWS:
        raise Failure(f"LAMMPS printed {len(rows)} of its {LAMMPS_ROWS} rows")
    return rows


def compare_with(expected: list[str], output: str, folder: Path) -> Counter:
    for wanted, found in zip(expected, thermodynamics(output), strict=True):
        if wanted != found:
            raise Failure(f"LAMMPS printed '{found}', but without resets '{wanted}'")
    return Counter(passed=1)


def lammps(ferrule: list) -> Job:
    """Runs it undisturbed, and returns the job that must give the same figures."""
    command = ["lmp", "-in", LAMMPS_INPUT, *LAMMPS_SIZES, "-log", "none"]
    # On a busy machine, each of its thousands of exchanges may wait for a time slice.
    job = replace(install("debian-openmpi").launch(ferrule, 4, command, None), seconds=600)
    expected = thermodynamics(execute(job, TCP.settings, scratch_folder()))
    return replace(job, check=partial(compare_with, expected))


def case(
    client: str, work: str, route: Route, ports: tuple[int, int], prepare: Callable[[list], Job]
) -> Case:
    return Case(client, f"{work}-under-resets", route, partial(under_resets, ports, prepare))


def cases() -> Iterator[Case]:
    yield case("debian-openmpi", "lammps", TCP, WORKER_PORTS, lammps)
    windows = partial(mpi.prepare, "conda-mpich-nolocal", partial(mpi.suite, "windows"))
    yield case("conda-mpich-nolocal", "windows", TCP, WORKER_PORTS, windows)
    transfers = partial(nixl_cases.prepare, "transfers", "thread", {})
    yield case("nixl", "transfers", nixl_cases.TCP, WORKER_PORTS, transfers)
    # Dask connects through listeners, on ports of the kernel's choosing.
    yield case("dask", "shuffle", services.TCP, ALL_PORTS, services.dask_shuffle)
