"""NIXL, from its unmodified wheel, which bundles a UCX under other names."""

import functools
import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import product
from pathlib import Path

from case import Case, Failure, Job, Route
from installs import CACHE, ROOT, output_of
from mpi_fabric import OFI, STRICT

SHM = Route("default", {}, "shm")
TCP = Route("tcp", {"UCX_TLS": "tcp"}, "tcp")

# What nixl_agents.py does, and how many transfers it verifies.
WORKS = {"transfers": 10, "refusal": 2, "return": 4}


@functools.cache
def python() -> Path:
    """The wheel's requirements are mostly PyTorch, which host memory does not need."""
    venv = CACHE / "venv/nixl"
    output_of(ROOT / "scripts/venv.sh", venv, "--no-deps", "nixl-cu12==1.5.1", "numpy")
    return venv / "bin/python"


def judge(expected: int, output: str, folder: Path) -> Counter:
    passed = len(re.findall(r"^passed: ", output, re.MULTILINE))
    if passed != expected:
        raise Failure(f"{passed} of {expected} transfers were verified")
    return Counter(passed=passed)


def prepare(work: str, mode: str, environment: dict[str, str], switch: list) -> Job:
    command = [*switch, python(), ROOT / "tests/clients/nixl_agents.py", work, mode]
    return Job(command, 2, partial(judge, WORKS[work]), environment, without_ucx=True)


def cases() -> Iterator[Case]:
    for route in SHM, TCP:
        for mode in "polling", "thread":
            for work in WORKS:
                yield Case("nixl", f"{work}-{mode}", route, partial(prepare, work, mode, {}))
        lists = {"NIXL_UCX_SGL_ENABLE": "1"}
        yield Case("nixl", "lists", route, partial(prepare, "transfers", "polling", lists))
    deep = {"NIXL_UCX_DEEPBIND": "1"}
    yield Case("nixl", "deepbind", SHM, partial(prepare, "transfers", "polling", deep))
    for route, mode, work in product([OFI, STRICT], ["polling", "thread"], WORKS):
        slow = (route, mode) == (STRICT, "thread")
        yield Case("nixl", f"{work}-{mode}", route, partial(prepare, work, mode, {}), slow)
