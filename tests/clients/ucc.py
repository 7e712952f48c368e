"""UCC under Open MPI 5, on mpi4py's collectives."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import mpi4py_suite
from case import Case, Failure, Job
from mpi_libraries import DEFAULT, TCP, install

CLIENT = "conda-ucc"

SETTINGS = {
    "OMPI_MCA_coll_ucc_enable": "1",
    "OMPI_MCA_coll_ucc_priority": "100",
    "UCC_COLL_TRACE": "info",
    "UCC_LOG_FILE": "ucc-%p.trace",
}

ON_UCP_TRANSPORT = re.compile(r"coll_init: (\w+)\b.*\{TL_UCP\}")
COLLECTIVES = {
    *("Allgather", "Allgatherv", "Allreduce", "Alltoall", "Alltoallv", "Barrier", "Bcast"),
    *("Gather", "Gatherv", "Reduce", "Reduce_scatter", "Reduce_scatterv", "Scatterv"),
}


def check_trace(count_tests, output: str, folder: Path) -> Counter:
    """Open MPI silently falls back on its own collectives, so UCC must say what it ran."""
    counts = count_tests(output, folder)
    trace = "".join(file.read_text(errors="replace") for file in folder.glob("ucc-*.trace"))
    missing = COLLECTIVES - set(ON_UCP_TRANSPORT.findall(trace))
    if missing:
        raise Failure(f"UCC's UCP transport never ran {', '.join(sorted(missing))}")
    return counts


def prepare(ferrule: list) -> Job:
    mpi = replace(install("conda-openmpi"), name=CLIENT).with_environment(**SETTINGS)
    job = mpi4py_suite.job("collectives", mpi, ferrule)
    # One worker is UCC's, and the other carries Open MPI's messages.
    return replace(job, check=partial(check_trace, job.check), workers=2, without_ucx=True)


def cases() -> Iterator[Case]:
    for route in [DEFAULT, TCP]:
        yield Case(CLIENT, "suite-collectives", route, prepare)
