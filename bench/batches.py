"""NIXL's transfers of scattered blocks, on Ferrule and on the UCX that its wheel bundles."""

from __future__ import annotations

import contextlib
import os
import re
import signal
import subprocess
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median

from clients import Bench, BenchError
from table import TITLE_WIDTH, bandwidth, print_heading, print_row, ratios, verdict

KIB = 1024
HERE = Path(__file__).resolve().parent
VENV = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ferrule/venv/nixl"

# A place, UCX_TLS, how the target makes progress, and the target for the mean.
PLACES = [
    ("one host, polling", "all", "polling", 1.3),
    ("one host, progress thread", "all", "thread", 1.3),
    ("TCP, polling", "tcp", "polling", 2.0),
]
BATCHES = [(16 * KIB, 4096), (45 * KIB, 2048), (256 * KIB, 512), (16 * KIB, 100_000)]


def install() -> None:
    """The wheel's requirements are mostly PyTorch, which host memory does not need."""
    packages = ["--no-deps", "nixl-cu12==1.5.1", "numpy"]
    if subprocess.run([HERE.parent / "scripts/venv.sh", VENV, *packages]).returncode:
        raise BenchError("cannot install NIXL from PyPI")


class Pair:
    """NIXL's progress thread spins, so a pair is kept stopped unless it is being measured."""

    def __init__(self, command: list[str], transports: str) -> None:
        environment = {
            k: v for k, v in os.environ.items() if not k.startswith(("UCX_", "FERRULE_"))
        }
        self.process = subprocess.Popen(
            command,
            env=environment | {"UCX_TLS": transports, "NIXL_LOG_LEVEL": "ERROR"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            bufsize=1,
            start_new_session=True,
        )

    def take(self, line: str) -> float:
        assert self.process.stdin and self.process.stdout
        os.killpg(self.process.pid, signal.SIGCONT)
        print(line, file=self.process.stdin)
        for answer in self.process.stdout:
            if answer.startswith("seconds: "):
                os.killpg(self.process.pid, signal.SIGSTOP)
                return float(answer.split()[1])
        raise BenchError(f"NIXL failed at '{line}'")

    def close(self) -> None:
        os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


def print_place(
    bench: Bench, pairs: list[Pair], rows: dict[str, tuple[str, int, int]], target: float
) -> None:
    each = []
    for title, (operation, size, count) in rows.items():
        takers = [partial(pair.take, f"{operation} {size} {count}") for pair in pairs]
        for take in takers:  # connects, and touches the memory of the requests
            take()
        figures, unit = bench.alternate(takers), bandwidth(size * count)
        print_row(title, unit, None, figures)
        each.append(median(ratios(unit, *figures)))
    mean = geometric_mean(each)
    print(
        f"{'Geometric mean':{TITLE_WIDTH + 32}} {mean:6.3f} {'':23}  {verdict(unit, mean, target)}"
    )


def print_tables(bench: Bench, wanted: re.Pattern[str]) -> None:
    for place, transports, mode, target in PLACES:
        rows = {
            title: (operation, size, count)
            for size, count in BATCHES
            for operation in ["READ", "WRITE"]
            for title in [f"{operation.capitalize()} {count:,} blocks of {size // KIB} KiB"]
            if wanted.search(f"{place}, {title}")
        }
        if not rows:
            continue
        print_heading(f"NIXL: {place}", "UCX")
        command = [f"{VENV}/bin/python", f"{HERE}/nixl_pair.py", bench.cpus, mode]
        with contextlib.ExitStack() as stack:
            pairs = [
                stack.enter_context(contextlib.closing(Pair([*switch, *command], transports)))
                for switch in [[f"{bench.build}/bin/ferrule", "run"], []]
            ]
            print_place(bench, pairs, rows, target)
