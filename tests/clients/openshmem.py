"""Open MPI's OpenSHMEM, under the program in openshmem.c."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

from case import Case, Failure, Job
from exclusions import excluded
from installs import compiled, output_of
from mpi_libraries import DEFAULT, TCP, install

CLIENTS = {"conda-openshmem": "conda-openmpi", "debian-openshmem": "debian-openmpi"}

TESTS = ["puts", "gets", "fences", "locks", "barriers"]
TESTS += ["atomics-64", "atomics-32", "compare-swap-32", "atomics-bitwise", "atomics-contended"]
PLACES = ["the heap", "static data"]

UCX_LAYERS = "--mca spml ucx --mca sshmem ucx --mca atomic ucx".split()


def count_tests(tests: list[str], output: str, folder: Path) -> Counter:
    for test, place in product(tests, PLACES):
        if f"passed: {test} in {place}\n" not in output:
            raise Failure(f"{test} did not pass in {place}")
    return Counter(passed=len(tests), excluded=len(TESTS) - len(tests))


def prepare(client: str, ferrule: list) -> Job:
    mpi = install(CLIENTS[client]).yielding()
    mpi = replace(mpi, mpiexec=[mpi.programs / "oshrun", *mpi.mpiexec[1:]])
    # conda-forge's oshcc would call a compiler that is not installed, so only its flags are used.
    flags = output_of(mpi.programs / "oshcc", "--showme").split()[1:]
    # Open MPI 5 picks a lock's owner from its address, which must then be the same in every PE.
    program = compiled("openshmem.c", "-no-pie", *flags)
    tests = [test for test in TESTS if test not in excluded(client, on_ucx=not ferrule)]
    check = partial(count_tests, tests)
    job = mpi.launch(ferrule, 3, [program, *tests], check, options=UCX_LAYERS)
    # One worker is OpenSHMEM's, and the other belongs to the MPI beneath it.
    return replace(job, workers=2)


def cases() -> Iterator[Case]:
    for client, route in product(CLIENTS, [DEFAULT, TCP]):
        yield Case(client, "program", route, partial(prepare, client))
