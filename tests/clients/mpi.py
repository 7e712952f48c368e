"""The work that mpi4py gives the MPI libraries."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from fnmatch import fnmatch
from functools import partial
from itertools import product
from pathlib import Path

import mpi4py_suite
from case import Case, Failure, Job, Route
from installs import ROOT
from mpi_libraries import DEFAULT, LIBRARIES, OPEN_MPIS, TCP, Mpi, install

BETWEEN_HOSTS = Route("default", {}, "tcp")

# What fits in CI. `--all` runs every part over both routes, even those that make little use of UCP;
# among those, Open MPI 4's spawn can hang in its process manager.
QUICK_CASES = {
    "conda-openmpi": "messages/* collectives/* windows/default files/default",
    "debian-openmpi": "messages/* collectives/tcp",
    "conda-mpich": "messages/default",
    "conda-mpich-nolocal": "messages/tcp windows/tcp",
    "debian-mpich": "messages/default windows/default",
}


def is_quick(client: str, part: str, route: Route) -> bool:
    return any(fnmatch(f"{part}/{route.name}", quick) for quick in QUICK_CASES[client].split())


def expect_lines(pattern: str, count: int, output: str, folder: Path) -> Counter:
    found = len(set(re.findall(pattern, output)))
    if found != count:
        raise Failure(f"expected {count} lines like '{pattern}', found {found}")
    return Counter(passed=1)


def benchmark(mpi: Mpi, name: str) -> list:
    return [mpi.python, "-m", "mpi4py.bench", name]


def helloworld(mpi: Mpi, ferrule: list) -> Job:
    check = partial(expect_lines, r"I am process \d of 4", 4)
    return replace(mpi.launch(ferrule, 4, benchmark(mpi, "helloworld"), check), without_ucx=True)


def ringtest(mpi: Mpi, ferrule: list, ranks: int = 4, **placement) -> Job:
    check = partial(expect_lines, rf"time for \d+ loops .*\({ranks} processes", 1)
    return mpi.launch(ferrule, ranks, benchmark(mpi, "ringtest"), check, **placement)


def ringtest_after_mpiexec(mpi: Mpi, ferrule: list) -> Job:
    return ringtest(mpi, [], before=ferrule)


def ringtest_ucp_only(mpi: Mpi, ferrule: list) -> Job:
    return ringtest(mpi, ferrule and [*ferrule, "--ucp-only"])


def ringtest_on_two_hosts(mpi: Mpi, ferrule: list) -> Job:
    return ringtest(mpi, ferrule, 2, options=mpi.two_hosts)


def suite(part: str, mpi: Mpi, ferrule: list) -> Job:
    job = mpi4py_suite.job(part, mpi, ferrule)
    # Open MPI's one-sided layer has a worker apart from the one that carries messages.
    return replace(job, workers=2) if part == "windows" and mpi.name in OPEN_MPIS else job


def collectives_in_four_namespaces(mpi: Mpi, ferrule: list) -> Job:
    hosts = ROOT / "tests/clients/four-hosts.sh"
    placement = ["--mca", "plm_rsh_agent", f"{hosts} --enter", "--host", "far1,far2,far3,far4"]
    placement += "--map-by node -x UCX_LOG_LEVEL -x UCX_LOG_FILE -x OPENBLAS_NUM_THREADS".split()
    spread = replace(mpi, mpiexec=[*mpi.mpiexec, *placement], suite_ranks=4)
    job = mpi4py_suite.job("collectives", spread, ferrule)
    return replace(job, command=[hosts, *job.command])


LAUNCHES = [
    ("helloworld", helloworld, LIBRARIES, [DEFAULT, TCP]),
    ("ringtest", ringtest, LIBRARIES, [DEFAULT, TCP]),
    ("ringtest-after-mpiexec", ringtest_after_mpiexec, LIBRARIES, [DEFAULT, TCP]),
    ("ringtest-ucp-only", ringtest_ucp_only, LIBRARIES, [DEFAULT]),
    ("ringtest-on-two-hosts", ringtest_on_two_hosts, OPEN_MPIS, [BETWEEN_HOSTS]),
    ("four-namespaces", collectives_in_four_namespaces, OPEN_MPIS, [BETWEEN_HOSTS]),
]


def prepare(client: str, make_job: Callable[[Mpi, list], Job], ferrule: list) -> Job:
    return make_job(install(client), ferrule)


def cases() -> Iterator[Case]:
    for work, make_job, clients, routes in LAUNCHES:
        for client, route in product(clients, routes):
            slow = work == "four-namespaces"
            yield Case(client, work, route, partial(prepare, client, make_job), slow)
    for client, part, route in product(LIBRARIES, mpi4py_suite.PARTS, [DEFAULT, TCP]):
        if part == "local" and route is not DEFAULT:
            continue  # it sends next to nothing
        make_job = partial(prepare, client, partial(suite, part))
        yield Case(client, f"suite-{part}", route, make_job, slow=not is_quick(client, part, route))
