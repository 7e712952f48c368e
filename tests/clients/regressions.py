"""Crashes of Open MPI 5. Each must first happen with UCX's libraries, then not without them."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import realm
import ucc
from case import Case, Failure, Job, execute, prove_no_ucx
from installs import compiled, conda_env, scratch_folder
from mpi import expect_lines
from mpi_libraries import DEFAULT

SEGMENTATION_FAULT = r"signal 11 \(Segmentation fault"
THREADS_CRASH = [SEGMENTATION_FAULT, r"(?s)\A(?!.*have ended)"]


def ring(prefix: Path, *options: str) -> Path:
    paths = [f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib"]
    return compiled("mpi_ring.c", *options, *paths, "-lmpi")


def two_ranks(prefix: Path, command: list, last_words: str) -> Job:
    mpiexec = [prefix / "bin/mpiexec", *"--oversubscribe --bind-to none -n 2".split()]
    check = partial(expect_lines, last_words, 2)
    return Job([*mpiexec, *command], 2, check, {"OMPI_MCA_mpi_yield_when_idle": "1"}, seconds=60)


def show_crash(job: Job, *signs: str) -> Path:
    """A run that no longer crashes, or that fails in another way, would leave nothing proved."""
    folder = scratch_folder()
    try:
        execute(job, {}, folder)
    except Failure as failure:
        output = (folder / "job.out").read_text(errors="replace")
        if not all(re.search(sign, output) for sign in signs):
            raise Failure(f"on UCX it failed otherwise, {failure}:\n{output}") from None
        return folder
    raise Failure("it does not crash on UCX")


def show_crash_with_ucp_only(job: Job, ferrule: list, *signs: str) -> None:
    """UCX's other libraries stay, so this also shows that the proof of their absence can fail."""
    job = replace(job, command=[*ferrule, "--ucp-only", *job.command])
    folder = show_crash(job, *signs)
    try:
        prove_no_ucx(folder, replace(job, processes=0))
    except Failure as failure:
        if all(f"/lib{name}.so" in str(failure) for name in ["ucm", "ucs", "uct"]):
            return
    raise Failure("UCX's libraries went unnoticed under --ucp-only")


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


def plugin_job() -> Job:
    """Open MPI leaves a jump to its own code in madvise(), and dlclose() then unmaps that code."""
    prefix = conda_env("openmpi5")
    command = [compiled("unloading_host.c", "-pthread", "-ldl"), ring(prefix, "-shared", "-fPIC")]
    job = two_ranks(prefix, command, r"the threads of process \d+ have ended")
    return replace(job, without_ucx=True)


def unloaded_plugin(ferrule: list) -> Job:
    job = plugin_job()
    show_crash(job, "has unloaded the plug-in", *THREADS_CRASH)
    return replace(job, command=[*ferrule, *job.command])


def unloaded_plugin_with_ucc(ferrule: list) -> Job:
    """The plug-in's barrier is UCC's, so a second worker has traffic."""
    job = plugin_job()
    job = replace(job, environment=job.environment | ucc.SETTINGS, workers=2)
    show_crash_with_ucp_only(job, ferrule, "has unloaded the plug-in", *THREADS_CRASH)
    return replace(job, command=[*ferrule, *job.command])


def realm_shutdown(ferrule: list) -> Job:
    """Realm reaches MPI through a plug-in, which it closes as it shuts down.

    This is on conda-forge's Open MPI and UCC, because Open MPI's wheel does not crash.
    """
    job = realm.job(2, conda_env("openmpi5"), [])
    show_crash_with_ucp_only(job, ferrule, "passed copies-to-registered-memory", *THREADS_CRASH)
    return replace(job, command=[*ferrule, *job.command])


def cases() -> Iterator[Case]:
    yield Case("conda-openmpi-5.0.3", "crash-on-older-ucx", DEFAULT, older_ucx)
    yield Case("conda-openmpi", "crash-after-dlclose", DEFAULT, unloaded_plugin)
    yield Case(ucc.CLIENT, "crash-after-dlclose", DEFAULT, unloaded_plugin_with_ucc)
    yield Case(realm.CLIENT, "crash-after-dlclose", DEFAULT, realm_shutdown)
