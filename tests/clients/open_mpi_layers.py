"""Which layers Open MPI takes under `ferrule run` when the test itself demands none."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from case import Case, Failure, Job, workers_by_process
from installs import compiled, output_of, scratch_folder
from mpi import BETWEEN_HOSTS, expect_lines
from mpi_libraries import DEFAULT, OPEN_MPIS, Mpi, install

DEBIAN, CONDA = "debian-openmpi", "conda-openmpi"


def program(mpi: Mpi, source: str) -> Path:
    wrapper = mpi.programs / mpi.mpiexec[0].name.replace("mpiexec", "mpicc")
    return compiled(source, *output_of(wrapper, "--showme").split()[1:])


def windows(mpi: Mpi, ferrule: list, *arguments: str, options=(), workers=1) -> Job:
    """Open MPI's one-sided layer has a worker apart from the one that carries messages."""
    command = [program(mpi, "mpi_windows.c"), *arguments]
    check = partial(expect_lines, r"rank \d read 0 wrong values", 2)
    job = mpi.launch(ferrule, 2, command, check, options=options)
    return replace(job, environment={}, workers=workers)


def dynamic_windows(mpi: Mpi, ferrule: list) -> Job:
    return windows(mpi, ferrule, "dynamic", workers=2 if mpi.name == CONDA else 1)


def windows_on_two_hosts(mpi: Mpi, ferrule: list) -> Job:
    """The pretended hosts could share memory, and the one-sided layer would let them."""
    options = [*mpi.two_hosts, "-x", "UCX_TLS=tcp,self"]
    return windows(mpi, ferrule, options=options, workers=2)


def prove_no_worker(folder: Path, job: Job, transport: str) -> None:
    if any(any(workers) for workers in workers_by_process(folder).values()):
        raise Failure("Ferrule carried traffic, though another layer should have")


def on_another_layer(mpi: Mpi, ferrule: list, *options, **variables: str) -> Job:
    job = windows(mpi, ferrule, options=options)
    return replace(job, environment=variables, prove=prove_no_worker)


def built_without_ucx(mpi: Mpi, ferrule: list) -> Job:
    (components,) = Path("/usr/lib").glob("*/openmpi/lib/openmpi3")
    others = scratch_folder()
    for component in components.glob("*.so"):
        if "ucx" not in component.name:
            (others / component.name).symlink_to(component)
    return on_another_layer(mpi, ferrule, OMPI_MCA_mca_base_component_path=str(others))


def no_usable_transport(mpi: Mpi, ferrule: list) -> Job:
    return on_another_layer(mpi, ferrule, UCX_TLS="rocm")


def chosen_in_the_home_folder(mpi: Mpi, ferrule: list) -> Job:
    home = scratch_folder()
    (home / ".openmpi").mkdir()
    (home / ".openmpi/mca-params.conf").write_text("pml = ob1\nosc = sm,rdma\n")
    return on_another_layer(mpi, ferrule, HOME=str(home))


def chosen_by_tuning(mpi: Mpi, ferrule: list) -> Job:
    file = scratch_folder() / "tuning"
    file.write_text("--mca pml ob1\n--mca osc sm,rdma\n")
    return on_another_layer(mpi, ferrule, "--tune", file)


def sessions(mpi: Mpi, ferrule: list) -> Job:
    check = partial(expect_lines, r"rank \d has ended its session", 2)
    job = mpi.launch(ferrule, 2, [program(mpi, "mpi_session.c")], check)
    return replace(job, environment={}, prove=prove_no_worker)


WORKS = [
    (sessions, [CONDA], DEFAULT),
    (dynamic_windows, OPEN_MPIS, DEFAULT),
    (windows_on_two_hosts, OPEN_MPIS, BETWEEN_HOSTS),
    (built_without_ucx, [DEBIAN], DEFAULT),
    (no_usable_transport, OPEN_MPIS, DEFAULT),
    (chosen_in_the_home_folder, OPEN_MPIS, DEFAULT),
    (chosen_by_tuning, OPEN_MPIS, DEFAULT),
]


def prepare(client: str, make_job, ferrule: list) -> Job:
    return make_job(install(client), ferrule)


def cases() -> Iterator[Case]:
    for make_job, clients, route in WORKS:
        for client in clients:
            work = "layers-" + make_job.__name__.replace("_", "-")
            yield Case(client, work, route, partial(prepare, client, make_job))
