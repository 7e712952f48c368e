"""Runs two pinned ranks under Open MPI: on Ferrule, on UCX, or on Open MPI's own transports."""

from __future__ import annotations

import subprocess
from dataclasses import dataclass
from pathlib import Path

from clients import RUN_LIMIT_SECONDS, Bench, BenchError, clean_environment

OWN = "Own"
LIBRARIES = ("Ferrule", "UCX", OWN)
PLACES = ("Shared memory", "TCP")

THROUGH_UCP = "pml=ucx osc=ucx pml_ucx_tls=any pml_ucx_devices=any btl=self"
OWN_PARAMETERS = {
    "Shared memory": "pml=ob1 osc=^ucx btl=self,vader",  # Open MPI 5 takes this name for sm
    "TCP": "pml=ob1 osc=^ucx,sm btl=self,tcp btl_tcp_if_include=lo",
}


@dataclass(frozen=True)
class Stack:
    """What lies under an MPI program."""

    mpiexec: Path
    library: str
    place: str
    settings: str = ""  # NAME=value ...

    def command(self, bench: Bench, *program: str | Path) -> list[str | Path]:
        command: list[str | Path] = [self.mpiexec, "--allow-run-as-root", "--bind-to", "none"]
        parameters = OWN_PARAMETERS[self.place] if self.library == OWN else THROUGH_UCP
        for parameter in parameters.split():
            command += ["--mca", *parameter.split("=")]
        wrapper = ["env", "UCX_NET_DEVICES=lo", "OMP_NUM_THREADS=1", *self.settings.split()]
        wrapper += ["UCX_TLS=tcp,self"] if self.place == "TCP" else []
        if self.library == "Ferrule":
            wrapper += [f"{bench.build}/bin/ferrule", "run"]
        elif self.library == "UCX":  # Debian's Open MPI would take Debian's older one
            wrapper += [f"LD_PRELOAD={bench.folders['UCX']}/libucp.so.0"]
        for cpu in bench.cpus.split(","):
            command += ["-n", "1", "taskset", "-c", cpu, *wrapper, *program, ":"]
        return command[:-1]


def output_of(command: list[str | Path], folder: Path | None = None) -> str:
    done = subprocess.run(
        command,
        env=clean_environment() | {"OMPI_CC": "cc"},
        cwd=folder,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=RUN_LIMIT_SECONDS,
    )
    if done.returncode != 0:
        raise BenchError(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    return done.stdout + done.stderr


def compile_program(bench: Bench, prefix: Path, name: str) -> Path:
    program = bench.build / "bench" / name
    output_of([prefix / "bin/mpicc", "-O3", "-o", program, Path(__file__).with_name(f"{name}.c")])
    return program
