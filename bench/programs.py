"""Debian's LAMMPS and HPC Challenge, whose results must be the same on every library."""

from __future__ import annotations

import re
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from clients import Bench, BenchError
from mpiexec import LIBRARIES, PLACES, Stack, output_of
from table import MICROSECONDS, MILLISECONDS, Unit, print_contest_heading, print_contest_row

LAMMPS_INPUT = Path(__file__).resolve().with_name("liquid.lammps")

# Read by position: a matrix of order 500 in blocks of 50, on a grid of 1 by 2.
HPCC_VALUES = "- - - 8 1 500 1 50 0 1 1 2 16.0 1 2 1 4 1 2 1 1 1 1 1 1 2 64 0 0 1 8 - 0 0 0 0"


@dataclass
class Outcome:
    seconds: list[float]  # for each of the program's rows
    results: list[str]


def run_lammps(bench: Bench, stack: Stack, folder: Path) -> Outcome:
    output = output_of(stack.command(bench, "lmp", "-in", LAMMPS_INPUT, "-log", "none"), folder)
    found = re.search(
        r"^Step.*?\n(.*?)^Loop time of (\S+).*^Comm +\|.*?\|(.*?)\|", output, re.M | re.S
    )
    if not found:
        raise BenchError(f"LAMMPS did not finish on {stack}:\n{output}")
    return Outcome([float(found[2]), float(found[3])], found[1].splitlines())


def run_hpcc(bench: Bench, stack: Stack, folder: Path) -> Outcome:
    (folder / "hpccinf.txt").write_text("\n".join(HPCC_VALUES.split()) + "\n")
    output_of(stack.command(bench, "hpcc"), folder)
    summary = dict(re.findall(r"^(\w+)=(.*)", (folder / "hpccoutf.txt").read_text(), re.M))
    if summary.get("Success") != "1":
        raise BenchError(f"HPC Challenge failed its own checks on {stack}")
    seconds = [
        float(summary["HPL_time"]),
        1e-9 / float(summary["MPIRandomAccess_GUPs"]) * 1000,
        1e-9 / float(summary["MPIFFT_Gflops"]) * 1e6,
        1e-9 / float(summary["PTRANS_GBs"]) * 1e6,
        float(summary["RandomlyOrderedRingLatency_usec"]) / 1e6,
        1e-9 / float(summary["RandomlyOrderedRingBandwidth_GBytes"]) * 1e6,
    ]
    checked = r"HPL_.*norm.*|MPIRandomAccess.*_Errors|PTRANS_residual"
    return Outcome(seconds, [f"{k}={v}" for k, v in summary.items() if re.fullmatch(checked, k)])


@dataclass
class Program:
    run: Callable[[Bench, Stack, Path], Outcome]
    rows: list[tuple[str, Unit]]
    first_results: list[str] = field(default_factory=list)

    def take(self, bench: Bench, stack: Stack) -> list[float]:
        with tempfile.TemporaryDirectory() as folder:
            outcome = self.run(bench, stack, Path(folder))
        self.first_results = self.first_results or outcome.results
        if not outcome.results or outcome.results != self.first_results:
            raise BenchError(f"{stack} gave {outcome.results}, not {self.first_results}")
        return outcome.seconds


PROGRAMS = [
    Program(run_lammps, [("LAMMPS, whole run", MILLISECONDS), ("LAMMPS, in Comm", MILLISECONDS)]),
    Program(
        run_hpcc,
        [
            ("HPCC, Linpack", MILLISECONDS),
            ("HPCC, 1,000 random updates", MICROSECONDS),
            ("HPCC, FFT for each Mflop", MICROSECONDS),
            ("HPCC, transposing 1 MB", MICROSECONDS),
            ("HPCC, ring latency", MICROSECONDS),
            ("HPCC, 1 MB round a ring", MICROSECONDS),
        ],
    ),
]


def print_tables(bench: Bench, wanted: re.Pattern[str]) -> None:
    mpiexec = shutil.which("mpiexec.openmpi")
    if not mpiexec or not shutil.which("lmp") or not shutil.which("hpcc"):
        raise BenchError("the programs table needs Debian's packages lammps and hpcc")
    for place in PLACES:
        print_contest_heading(f"Programs: {place}")
        stacks = [Stack(Path(mpiexec), library, place) for library in LIBRARIES]
        for program in PROGRAMS:
            if not any(wanted.search(f"{place}, {title}") for title, _ in program.rows):
                continue
            runs = bench.alternate([partial(program.take, bench, stack) for stack in stacks])
            for index, (title, unit) in enumerate(program.rows):
                print_contest_row(title, unit, None, [[run[index] for run in s] for s in runs])
    print("Every run of each program gave the same results.")
