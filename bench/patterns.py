"""The application patterns of patterns.c, on Ferrule, on UCX and on Open MPI's own transports."""

from __future__ import annotations

import contextlib
import re
import socket
import struct
import subprocess
import tempfile
from functools import partial
from pathlib import Path

from clients import RUN_LIMIT_SECONDS, Bench, BenchError, clean_environment
from measures import KIB, MIB, size_name
from mpiexec import LIBRARIES, OWN, PLACES, Stack, compile_program
from table import MICROSECONDS, print_contest_heading, print_contest_mean, print_contest_row

MEAN_TARGET = 0.75  # of the faster of the two others
ROW_TARGET = 1.15  # of UCX
FEWEST_STEPS = 4
START_LIMIT_SECONDS = 30

EXCHANGED = [2 * KIB, 16 * KIB, 64 * KIB, 256 * KIB, MIB, 4 * MIB]
PATTERNS = {
    **{f"exchange {size_name(size)}": f"exchange {size}" for size in EXCHANGED},
    **{f"exchange {size_name(size)}, cold": f"exchange-cold {size}" for size in EXCHANGED},
    "face of a 64-word cube": "face 64",
    "face of a 256-word cube": "face 256",
    "allreduce 8 B": "allreduce 8",
    "allreduce 1 MiB": f"allreduce {MIB}",
    "all-to-all 32 KiB": f"all-to-all {32 * KIB}",
    "probe for 8 of up to 32 KiB": f"probe {32 * KIB}",
    "fetch-and-op counter": "counter 8",
    "64 puts of 8 B and a flush": "puts 8",
}


class Job:
    """Two live ranks of patterns.c, which sleep while they are not being measured."""

    def __init__(self, bench: Bench, stack: Stack, program: Path) -> None:
        self.bench, self.stack = bench, stack
        self.counts: dict[str, int] = {}
        with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
            listener.bind(f"{folder}/orders")
            listener.listen()
            listener.settimeout(START_LIMIT_SECONDS)
            self.process = subprocess.Popen(
                stack.command(bench, program, f"{folder}/orders"),
                env=clean_environment(),
                stdin=subprocess.DEVNULL,
            )
            try:
                self.ranks = [listener.accept()[0] for _ in range(2)]
            except TimeoutError as error:
                self.process.terminate()
                raise BenchError(f"the ranks did not start on {stack}") from error
        for rank in self.ranks:
            rank.settimeout(RUN_LIMIT_SECONDS)
            self.check_library(rank)

    def check_library(self, rank: socket.socket) -> None:
        if self.stack.library == OWN:
            return
        (pid,) = struct.unpack("i", rank.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 4))
        mapped = set(re.findall(r"/.*/libucp\.so.*", Path(f"/proc/{pid}/maps").read_text()))
        wanted = (self.bench.folders[self.stack.library] / "libucp.so.0").resolve()
        if mapped != {str(wanted)}:
            raise BenchError(f"a rank mapped {mapped}, not {wanted}")

    def close(self) -> None:
        for rank in self.ranks:
            rank.close()
        self.process.wait()

    def run(self, line: str, count: int) -> float:
        try:
            for rank in self.ranks:
                rank.sendall(f"{line} {count}\n".encode())
            return max([float(rank.recv(64)) for rank in self.ranks])
        except (OSError, ValueError) as error:
            self.process.terminate()
            raise BenchError(f"'{line}' failed or hung on {self.stack}") from error

    def take(self, line: str) -> float:
        """The seconds for one step, over a run whose length the last one has set."""
        if line not in self.counts:
            self.counts[line] = self.count_for(self.run(line, 4 * FEWEST_STEPS))
        figure = self.run(line, self.counts[line])
        self.counts[line] = self.count_for(figure)
        return figure

    def count_for(self, step_seconds: float) -> int:
        return max(FEWEST_STEPS, int(self.bench.seconds / step_seconds))


def print_tables(bench: Bench, prefix: Path, wanted: re.Pattern[str]) -> None:
    for place in PLACES:
        rows = {
            title: line for title, line in PATTERNS.items() if wanted.search(f"{place}, {title}")
        }
        if not rows:
            continue
        program = compile_program(bench, prefix, "patterns")
        print_contest_heading(f"Application patterns: {place}")
        with contextlib.ExitStack() as live:
            stacks = [Stack(prefix / "bin/mpiexec", library, place) for library in LIBRARIES]
            jobs = [live.enter_context(contextlib.closing(Job(bench, s, program))) for s in stacks]
            results = []
            for title, line in rows.items():
                figures = bench.alternate([partial(job.take, line) for job in jobs])
                results.append(print_contest_row(title, MICROSECONDS, ROW_TARGET, figures))
        print_contest_mean(results, MEAN_TARGET)
