"""The Python services: ucxx, and Dask on top of it, from their unmodified wheels."""

import functools
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from case import Case, Failure, Job, Route, loaded_libraries
from installs import CACHE, ROOT, output_of

HERE = ROOT / "tests/clients"
PACKAGES = [
    *("ucxx-cu12==0.52.0", "distributed-ucxx-cu12==0.52.0", "libucx-cu12==1.21.0"),
    *("pandas==3.1.2", "pyarrow==27.0.0", "pytest==9.2.0"),
]

DEFAULT = Route("default", {}, "shm")
TCP = Route("tcp", {"UCX_TLS": "tcp"}, "tcp")

# How ucxx drives its worker: from a thread that sleeps on the worker's descriptor, or from asyncio.
PROGRESS_MODES = {
    "thread": {"UCXPY_PROGRESS_MODE": "thread"},
    "futures": {"UCXPY_PROGRESS_MODE": "thread", "UCXPY_ENABLE_PYTHON_FUTURE": "1"},
    "blocking": {"UCXPY_PROGRESS_MODE": "blocking"},
}

# Of the tests in distributed-ucxx's wheel that need a GPU, the rest skip themselves.
NEEDS_A_GPU = "test_ucx_config_w_env_var"

CONNECTION_LINE = re.compile(r"(\d+)\] Ferrule INFO: endpoint to \w+ process (\d+) uses (\w+)")


@functools.cache
def venv() -> Path:
    folder = CACHE / "venv/ucxx"
    output_of(ROOT / "scripts/venv.sh", folder, *PACKAGES)
    return folder


def judge(home: Path, output: str, folder: Path) -> Counter:
    """The wheels open their own UCX by its path, which must not bring in a second engine."""
    engines = {path for path in loaded_libraries(folder) if re.match(r"libucp\W", path.name)}
    if len(engines) != 1 or not all(path.is_relative_to(home.resolve()) for path in engines):
        raise Failure(f"expected one libucp, under {home}, but found {sorted(map(str, engines))}")
    summary = re.findall(r"^\d+ passed.* in [\d.]+s", output, re.MULTILINE)
    if not summary:
        raise Failure("pytest did not report success")
    counts = {kind: int(n) for n, kind in re.findall(r"(\d+) (\w+)", summary[-1])}
    return Counter(
        passed=counts["passed"],
        skipped=counts.get("skipped", 0),
        excluded=counts.get("deselected", 0),
    )


def prove_connections(folder: Path, job: Job, transport: str) -> None:
    """Dask never destroys its workers, so they report no frames; but each connection is logged."""
    peers = defaultdict(set)
    for log in folder.glob("*.log"):
        for process, peer, used in CONNECTION_LINE.findall(log.read_text(errors="replace")):
            if process == peer:
                continue
            if used != transport:
                raise Failure(f"{process} should have used {transport} to {peer}, but used {used}")
            peers[process].add(peer)
    joined = sum(len(others) >= job.processes - 1 for others in peers.values())
    if joined < job.processes:
        raise Failure(f"{joined} of {job.processes} processes were joined to the rest by Ferrule")


def pytest_job(ferrule: list, arguments: list, processes: int, settings: dict[str, str]) -> Job:
    pytest = [venv() / "bin/python", "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider"]
    environment = {
        "PATH": f"{venv()}/bin:{os.environ['PATH']}",
        "PYTHONDONTWRITEBYTECODE": "1",
        "UCXPY_IFNAME": "lo",
    }
    check = partial(judge, ferrule[0].parents[1] if ferrule else venv())
    command = [*ferrule, *pytest, *arguments]
    return Job(command, processes, check, environment | settings, 600, without_ucx=True)


def ucxx_tests(mode: str, ferrule: list) -> Job:
    return pytest_job(ferrule, [HERE / "services_ucxx.py"], 2, PROGRESS_MODES[mode])


def dask_job(ferrule: list, arguments: list, processes: int) -> Job:
    return replace(pytest_job(ferrule, arguments, processes, {}), prove=prove_connections)


def dask_shuffle(ferrule: list) -> Job:
    """The scheduler and the client share one process, and each of two workers has its own."""
    return dask_job(ferrule, [HERE / "services_dask.py"], 3)


def dask_wheel_tests(ferrule: list) -> Job:
    (tests,) = venv().glob("lib/python*/site-packages/distributed_ucxx/tests")
    return dask_job(ferrule, [tests, "-k", f"not {NEEDS_A_GPU}"], 2)


def cases() -> Iterator[Case]:
    for route in [DEFAULT, TCP]:
        for mode in PROGRESS_MODES:
            yield Case("ucxx", mode, route, partial(ucxx_tests, mode), slow=mode == "futures")
        yield Case("dask", "shuffle", route, dask_shuffle)
        yield Case("dask", "wheel-tests", route, dask_wheel_tests, slow=True)
