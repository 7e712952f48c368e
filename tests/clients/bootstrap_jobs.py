"""Ferrule's bootstrap under newer launchers and MPI libraries than the system's."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from case import Case, Failure, Job
from installs import ROOT, compiled, conda_env, output_of
from mpi import expect_lines
from mpi_libraries import DEFAULT

RANKS = 3

# The client, its environment, options for its launcher, its library and the method.
JOBS = [
    ("conda-openmpi", "openmpi5", ["--oversubscribe"], "libmpi.so.40", "pmix"),
    ("conda-openmpi", "openmpi5", ["--oversubscribe"], "libmpi.so.40", "mpi"),
    ("conda-mpich", "mpich5", [], "libmpi.so.12", "mpi"),
]


def check(method: str, output: str, folder: Path) -> Counter:
    logs = "".join(log.read_text(errors="replace") for log in folder.glob("*.log"))
    if logs.count(f" of {RANKS}, by {method}\n") != RANKS:
        raise Failure(f"not every rank joined by {method}")
    return expect_lines(f"the token has visited {RANKS} of {RANKS} ranks", 1, output, folder)


def prepare(environment: str, options: list, library: str, method: str, ferrule: list) -> Job:
    prefix = conda_env(environment)
    libdir = output_of(ferrule[0], "info", "--libdir")
    paths = [f"-I{ROOT}/include", f"-L{libdir}", f"-Wl,-rpath,{libdir}"]
    ring = compiled("../../examples/ring.c", *paths, "-lucp")
    settings = {
        "FERRULE_BOOTSTRAP": method,
        "FERRULE_BOOTSTRAP_MPI_LIBRARY": str(prefix / "lib" / library),
    }
    command = [prefix / "bin/mpiexec", *options, "-n", str(RANKS), ring]
    return Job(command, RANKS, partial(check, method), settings, seconds=60)


def nested(ferrule: list) -> Job:
    """MPICH 5 aborts at the sight of both launchers' variables, unless it is told which count."""
    job = prepare("mpich5", [], "libmpi.so.12", "mpi", ferrule)
    outer = [conda_env("openmpi5") / "bin/mpiexec", *"-n 1 --bind-to none".split()]
    settings = job.environment | {"FERRULE_BOOTSTRAP": "auto"}
    return replace(job, command=[*outer, *job.command], environment=settings)


def cases() -> Iterator[Case]:
    for client, environment, options, library, method in JOBS:
        make_job = partial(prepare, environment, options, library, method)
        yield Case(client, f"bootstrap-{method}", DEFAULT, make_job)
    yield Case("conda-mpich", "bootstrap-nested", DEFAULT, nested)
