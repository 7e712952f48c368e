"""mpi4py's test suite, in parts that each run as one MPI job."""

import fnmatch
import json
from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path

from case import Failure, Job
from exclusions import excluded
from installs import ROOT, mpi4py_tests
from mpi_libraries import Mpi

# A module belongs to the first part that matches it, so every module is in exactly one.
PARTS = {
    "messages": "p2p_* request grequest msgzero msgspec comm* threads session ulfm util_pkl5",
    "collectives": "cco_*",
    "windows": "rma* win util_sync",
    "files": "io file",
    "processes": "spawn dynproc util_pool",
    "local": "*",
}


def part_of(module: str) -> str:
    return next(
        part
        for part, patterns in PARTS.items()
        if any(fnmatch.fnmatch(module, f"test_{pattern}") for pattern in patterns.split())
    )


def count_tests(ranks: int, output: str, folder: Path) -> Counter:
    """Every rank must report success. The counts are those of rank 0."""
    reports = [folder / f"rank{rank}.json" for rank in range(ranks)]
    for rank, report in enumerate(reports):
        if not report.exists():
            raise Failure(f"rank {rank} did not report success")
    counts = Counter(json.loads(reports[0].read_text()))
    if not counts["passed"]:
        raise Failure("every test was skipped")
    return counts


def job(part: str, mpi: Mpi, ferrule: list) -> Job:
    folder = mpi4py_tests(mpi.python)
    modules = sorted(file.stem for file in folder.glob("test_*.py") if part_of(file.stem) == part)
    command = [mpi.python, ROOT / "tests/clients/mpi4py_rank.py", folder, *modules]
    for pattern in excluded(mpi.name, on_ucx=not ferrule):
        if pattern.partition(".")[0] in modules:
            command.append(f"--exclude={pattern}")
    check = partial(count_tests, mpi.suite_ranks)
    launch = mpi.yielding().launch(ferrule, mpi.suite_ranks, command, check)
    return replace(launch, seconds=600, spawns=part == "processes")
