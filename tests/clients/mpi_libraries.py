"""The MPI libraries, and how each is made to use UCP."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from case import Job, Route
from installs import ROOT, compiled, conda_env, system_mpi_python, system_mpich_alias

DEFAULT = Route("default", {}, "shm")
TCP = Route("tcp", {"UCX_TLS": "tcp,self"}, "tcp")


@dataclass(frozen=True)
class Mpi:
    name: str
    mpiexec: list
    python: Path
    environment: dict[str, str]
    # For a run without `ferrule run`: the options that insist on the UCX layer.
    choose_ucx: list[str]
    # Options that put one rank on each of two hosts, and pass the log settings to both.
    two_hosts: list = field(default_factory=list)
    # The folder that has oshcc and oshrun.
    programs: Path | None = None
    suite_ranks: int = 2

    def with_environment(self, **variables: str) -> "Mpi":
        return replace(self, environment=self.environment | variables)

    def yielding(self) -> "Mpi":
        library = compiled("yield_when_idle.c", "-shared", "-fPIC", "-ldl")
        return self.with_environment(LD_PRELOAD=str(library))

    def launch(self, ferrule: list, ranks: int, command: list, check, *, before=(), options=()):
        """`ferrule` precedes mpiexec, and `before` precedes each rank."""
        choice = [] if ferrule or before else self.choose_ucx
        mpiexec = [*self.mpiexec, *choice, *options, "-n", str(ranks)]
        return Job([*ferrule, *mpiexec, *before, *command], ranks, check, self.environment)


def open_mpi(name: str, mpiexec: Path, python: Path) -> Mpi:
    return Mpi(
        name,
        mpiexec=[mpiexec, *"--oversubscribe --bind-to none --mca mpi_yield_when_idle 1".split()],
        python=python,
        # With no other one-sided layer on offer, every window goes through UCP.
        environment={"OMPI_MCA_osc": "ucx"},
        choose_ucx="--mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any".split(),
        two_hosts=["--mca", "plm_rsh_agent", ROOT / "tests/harness/far-host.sh"]
        + "--host far1,far2 --map-by node -x UCX_LOG_LEVEL -x UCX_LOG_FILE".split(),
        programs=mpiexec.parent,
    )


def conda_open_mpi(name: str) -> Mpi:
    prefix = conda_env("openmpi5")
    return open_mpi(name, prefix / "bin/mpiexec", prefix / "bin/python")


def debian_open_mpi(name: str) -> Mpi:
    mpi = open_mpi(name, Path("/usr/bin/mpiexec.openmpi"), system_mpi_python())
    return mpi.with_environment(MPI4PY_LIBMPI="libmpi.so.40")


def mpich_5(name: str) -> Mpi:
    prefix = conda_env("mpich5")
    choose_ucx = ["-genv", "MPIR_CVAR_CH4_NETMOD", "ucx"]
    return Mpi(name, [prefix / "bin/mpiexec"], prefix / "bin/python", {}, choose_ucx)


def conda_mpich(name: str) -> Mpi:
    """Ranks on one node talk through MPICH's own shared memory, so that UCP would carry nothing.

    With three ranks on two pretended nodes both paths are in use, and they compete for each
    receive from any source.
    """
    mpi = mpich_5(name).with_environment(MPIR_CVAR_NUM_CLIQUES="2")
    return replace(mpi, suite_ranks=3)


def conda_mpich_nolocal(name: str) -> Mpi:
    return mpich_5(name).with_environment(MPIR_CVAR_NOLOCAL="1")


def debian_mpich(name: str) -> Mpi:
    """This build has no way to communicate but UCP."""
    environment = {"MPI4PY_LIBMPI": "libmpich.so.12", "LD_LIBRARY_PATH": str(system_mpich_alias())}
    return Mpi(name, ["mpiexec.mpich"], system_mpi_python(), environment, [])


OPEN_MPIS = {"conda-openmpi": conda_open_mpi, "debian-openmpi": debian_open_mpi}
LIBRARIES = OPEN_MPIS | {
    "conda-mpich": conda_mpich,
    "conda-mpich-nolocal": conda_mpich_nolocal,
    "debian-mpich": debian_mpich,
}


def install(name: str) -> Mpi:
    return LIBRARIES[name](name)
