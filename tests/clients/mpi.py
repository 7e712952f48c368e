"""The MPI libraries, and the work that mpi4py gives them."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from case import Case, Failure, Job, Route
from installs import ROOT, conda_env, mpi4py_tests, system_mpi_python

DEFAULT = Route("default", {}, "shm")
TCP = Route("tcp", {"UCX_TLS": "tcp,self"}, "tcp")
BETWEEN_HOSTS = Route("default", {}, "tcp")

# fmt: off
MPI4PY_MODULES = [
    "test_p2p_buf", "test_p2p_buf_matched", "test_p2p_buf_part", "test_p2p_obj",
    "test_p2p_obj_matched", "test_cco_buf", "test_cco_buf_inter", "test_cco_nb_buf",
    "test_cco_nb_vec", "test_cco_ngh_buf", "test_cco_ngh_obj", "test_cco_obj",
    "test_cco_obj_inter", "test_cco_pr_buf", "test_cco_pr_ngh_buf", "test_cco_pr_vec",
    "test_cco_vec", "test_cco_vec_inter", "test_request", "test_msgzero", "test_comm",
    "test_comm_topo", "test_threads", "test_util_pkl5",
]
# fmt: on


@dataclass(frozen=True)
class Mpi:
    mpiexec: list
    python: Path
    environment: dict[str, str]
    # What `ferrule run` would otherwise see to: the options that insist on the UCX layer.
    choose_ucx: list[str]
    # Options that put one rank on each of two hosts, and pass the log settings to both.
    two_hosts: list


def open_mpi(mpiexec, python: Path, environment: dict[str, str]) -> Mpi:
    return Mpi(
        mpiexec=[mpiexec, "--oversubscribe", "--mca", "mpi_yield_when_idle", "1"],
        python=python,
        environment=environment,
        choose_ucx="--mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any".split(),
        two_hosts=["--mca", "plm_rsh_agent", ROOT / "tests/tools/far-host.sh"]
        + "--host far1,far2 --map-by node -x UCX_LOG_LEVEL -x UCX_LOG_FILE".split(),
    )


def conda_open_mpi() -> Mpi:
    prefix = conda_env("openmpi5")
    return open_mpi(prefix / "bin/mpiexec", prefix / "bin/python", {})


def debian_open_mpi() -> Mpi:
    return open_mpi("mpiexec.openmpi", system_mpi_python(), {"MPI4PY_LIBMPI": "libmpi.so.40"})


LIBRARIES = {"conda-openmpi": conda_open_mpi, "debian-openmpi": debian_open_mpi}


def expect_lines(pattern: str, count: int, output: str, folder: Path) -> Counter:
    found = len(set(re.findall(pattern, output)))
    if found != count:
        raise Failure(f"expected {count} lines like '{pattern}', found {found}")
    return Counter(passed=1)


def count_tests(output: str, folder: Path) -> Counter:
    """Every rank must report success. The counts are those of rank 0."""
    counts = []
    for rank in range(2):
        report = (folder / f"rank{rank}.out").read_text(errors="replace")
        verdict = re.search(r"^Ran ([1-9]\d*) tests? .*\n\nOK(?: \(skipped=(\d+)\))?", report, re.M)
        if not verdict:
            raise Failure(f"rank {rank} did not report success")
        ran, skipped = int(verdict[1]), int(verdict[2] or 0)
        counts.append(Counter(passed=ran - skipped, skipped=skipped))
    return counts[0]


def launch(mpi: Mpi, ferrule: list, ranks: int, arguments: list, check, *, before=(), options=()):
    """`ferrule` precedes mpiexec, and `before` precedes each rank."""
    choice = [] if ferrule or before else mpi.choose_ucx
    mpiexec = [*mpi.mpiexec, *choice, *options, "-n", str(ranks)]
    return Job([*ferrule, *mpiexec, *before, mpi.python, *arguments], ranks, check, mpi.environment)


RING = ["-m", "mpi4py.bench", "ringtest"]


def ring_check(ranks: int):
    return partial(expect_lines, rf"time for \d+ loops .*\({ranks} processes", 1)


def helloworld(mpi: Mpi, ferrule: list) -> Job:
    check = partial(expect_lines, r"I am process \d of 4", 4)
    return launch(mpi, ferrule, 4, ["-m", "mpi4py.bench", "helloworld"], check)


def ringtest(mpi: Mpi, ferrule: list) -> Job:
    return launch(mpi, ferrule, 4, RING, ring_check(4))


def ringtest_after_mpiexec(mpi: Mpi, ferrule: list) -> Job:
    return launch(mpi, [], 4, RING, ring_check(4), before=ferrule)


def ringtest_ucp_only(mpi: Mpi, ferrule: list) -> Job:
    return ringtest(mpi, ferrule and [*ferrule, "--ucp-only"])


def ringtest_on_two_hosts(mpi: Mpi, ferrule: list) -> Job:
    return launch(mpi, ferrule, 2, RING, ring_check(2), options=mpi.two_hosts)


def test_module(module: str, mpi: Mpi, ferrule: list) -> Job:
    arguments = [Path(__file__).resolve().with_name("mpi4py_rank.py"), mpi4py_tests(mpi.python)]
    return launch(mpi, ferrule, 2, [*arguments, module], count_tests)


WORK: list[tuple[str, Callable[[Mpi, list], Job], list[Route]]] = [
    ("helloworld", helloworld, [DEFAULT, TCP]),
    ("ringtest", ringtest, [DEFAULT, TCP]),
    ("ringtest-after-mpiexec", ringtest_after_mpiexec, [DEFAULT, TCP]),
    ("ringtest-ucp-only", ringtest_ucp_only, [DEFAULT]),
    ("ringtest-on-two-hosts", ringtest_on_two_hosts, [BETWEEN_HOSTS]),
    *((module, partial(test_module, module), [DEFAULT, TCP]) for module in MPI4PY_MODULES),
]


def prepare(install: Callable[[], Mpi], make_job: Callable[[Mpi, list], Job], ferrule: list) -> Job:
    return make_job(install(), ferrule)


def cases() -> Iterator[Case]:
    for client, install in LIBRARIES.items():
        for work, make_job, routes in WORK:
            for route in routes:
                yield Case(client, work, route, partial(prepare, install, make_job))
