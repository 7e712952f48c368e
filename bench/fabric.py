"""Compares Ferrule over libfabric's tcp provider with fi_pingpong on the same provider."""

from __future__ import annotations

import itertools
import re
import subprocess
import time
from functools import partial

from clients import RUN_LIMIT_SECONDS, Bench, BenchError, Probe, Route, clean_environment
from measures import KIB, MIB, perf, size_name
from table import MICROSECONDS, print_heading, print_row

OFI = Route("UCX_TLS=ofi FI_PROVIDER=tcp", "ofi")
TARGET = 1.15
PORTS = itertools.count(20000)  # fi_pingpong cannot listen where it has just listened


def pingpong(bench: Bench, size: int, ours: Probe) -> float:
    """Returns the seconds for one transfer, over as many as `ours` makes."""
    client, server = (["taskset", "-c", cpu, "fi_pingpong"] for cpu in bench.cpus.split(","))
    options = ["-p", "tcp", "-e", "rdm", "-S", str(size), "-I", str(bench.counts[ours])]
    env, port = clean_environment(), str(next(PORTS))
    with subprocess.Popen(
        [*server, *options, "-B", port], env=env, stdout=subprocess.DEVNULL
    ) as listener:
        try:
            for _ in range(50):  # until the server listens
                time.sleep(0.05)
                done = subprocess.run(
                    [*client, *options, "-P", port, "127.0.0.1"],
                    env=env,
                    capture_output=True,
                    text=True,
                    timeout=RUN_LIMIT_SECONDS,
                )
                if done.returncode == 0:
                    return float(done.stdout.split()[-2]) / 1e6
            raise BenchError(f"fi_pingpong failed:\n{done.stderr}")
        finally:
            listener.kill()


def print_table(bench: Bench, wanted: re.Pattern[str]) -> None:
    print_heading("Against fi_pingpong, on libfabric's tcp", "pingpong")
    for size in 8, 4 * KIB, 64 * KIB, MIB:
        title = f"libfabric, {size_name(size)} latency"
        if not wanted.search(title):
            continue
        ours = perf(OFI, "tag_lat", size)
        figures = bench.alternate([partial(bench.take, ours), partial(pingpong, bench, size, ours)])
        print_row(title, MICROSECONDS, TARGET, figures)
