"""Two crashes of Open MPI 5 on UCX. Each must first happen without Ferrule, then not with it."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from case import Case, Failure, Job, execute
from installs import compiled, conda_env, scratch_folder
from mpi import expect_lines
from mpi_libraries import DEFAULT

SEGMENTATION_FAULT = r"signal 11 \(Segmentation fault"


def ring(prefix: Path, *options: str) -> Path:
    paths = [f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib"]
    return compiled("mpi_ring.c", *options, *paths, "-lmpi")


def two_ranks(prefix: Path, command: list, last_words: str) -> Job:
    mpiexec = [prefix / "bin/mpiexec", *"--oversubscribe --bind-to none -n 2".split()]
    check = partial(expect_lines, last_words, 2)
    return Job([*mpiexec, *command], 2, check, {"OMPI_MCA_mpi_yield_when_idle": "1"}, seconds=60)


def show_crash(job: Job, *signs: str) -> None:
    """A run that no longer crashes, or that fails in another way, would leave nothing proved."""
    folder = scratch_folder()
    try:
        execute(job, {}, folder)
    except Failure as failure:
        output = (folder / "job.out").read_text(errors="replace")
        if not all(re.search(sign, output) for sign in signs):
            raise Failure(f"without Ferrule it failed otherwise, {failure}:\n{output}") from None
    else:
        raise Failure("it does not crash without Ferrule")


def older_ucx(ferrule: list) -> Job:
    """Open MPI 5.0.3 was built for UCX 1.16, and its package lets it find the system's older one.

    Its btl/uct walks an array of UCX's whose entries have since shrunk, and jumps to what it takes
    for a function. The setting stands in for InfiniBand, which would switch that component on.
    """
    prefix = conda_env("openmpi5-without-ucx")
    if any(prefix.glob("lib/libuc[pst].so*")):
        raise Failure(f"{prefix} should have no UCX of its own")
    job = two_ranks(prefix, [ring(prefix)], r"rank \d has finished with MPI")
    job = replace(job, environment=job.environment | {"OMPI_MCA_btl_uct_memory_domains": "all"})
    show_crash(job, SEGMENTATION_FAULT, r"address not mapped to object at address 0x\w+00000001")
    return replace(job, command=[*ferrule, *job.command])


def unloaded_plugin(ferrule: list) -> Job:
    """Open MPI leaves a jump to its own code in madvise(), and dlclose() then unmaps that code."""
    prefix = conda_env("openmpi5")
    command = [compiled("unloading_host.c", "-pthread", "-ldl"), ring(prefix, "-shared", "-fPIC")]
    job = two_ranks(prefix, command, r"the threads of process \d+ have ended")
    show_crash(job, SEGMENTATION_FAULT, "has unloaded the plug-in", r"(?s)\A(?!.*have ended)")
    return replace(job, command=[*ferrule, *job.command])


def cases() -> Iterator[Case]:
    yield Case("conda-openmpi-5.0.3", "crash-on-older-ucx", DEFAULT, older_ucx)
    yield Case("conda-openmpi", "crash-after-dlclose", DEFAULT, unloaded_plugin)
