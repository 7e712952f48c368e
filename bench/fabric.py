"""Compares Ferrule over libfabric's tcp provider with plain programs on the same provider.

Both sides use the libfabric that LD_LIBRARY_PATH leads to, or else the system's.
"""

from __future__ import annotations

import itertools
import json
import os
import re
import subprocess
import time
from dataclasses import replace
from functools import partial

from clients import RUN_LIMIT_SECONDS, Bench, BenchError, Probe, Route, clean_environment
from measures import KIB, MIB, WINDOW, perf, size_name, warm_up_count
from table import MICROSECONDS, bandwidth, print_heading, print_row

OFI = Route("UCX_TLS=ofi FI_PROVIDER=tcp", "ofi", os.environ.get("LD_LIBRARY_PATH", ""))
LATENCY_TARGET = 1.15
WINDOW_TARGET = 0.9
PORTS = itertools.count(20000)  # fi_pingpong cannot listen where it has just listened


def environment() -> dict[str, str]:
    settings = dict(setting.split("=", 1) for setting in OFI.settings.split())
    return clean_environment() | settings | {"LD_LIBRARY_PATH": OFI.libraries}


def pingpong(bench: Bench, size: int, ours: Probe) -> float:
    """Returns the seconds for one transfer, over as many as `ours` makes."""
    client, server = (["taskset", "-c", cpu, "fi_pingpong"] for cpu in bench.cpus.split(","))
    options = ["-p", "tcp", "-e", "rdm", "-S", str(size), "-I", str(bench.counts[ours])]
    env, port = environment(), str(next(PORTS))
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


def print_latencies(bench: Bench, wanted: re.Pattern[str]) -> None:
    print_heading("Against fi_pingpong, on libfabric's tcp", "pingpong")
    for size in 8, 4 * KIB, 64 * KIB, MIB:
        title = f"libfabric, {size_name(size)} latency"
        if not wanted.search(title):
            continue
        ours = perf(OFI, "tag_lat", size)
        figures = bench.alternate([partial(bench.take, ours), partial(pingpong, bench, size, ours)])
        print_row(title, MICROSECONDS, LATENCY_TARGET, figures)


def output_of(*command: object) -> str:
    words = [str(word) for word in command]
    try:
        done = subprocess.run(
            words, env=environment(), capture_output=True, text=True, timeout=RUN_LIMIT_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise BenchError(f"cannot run {words[0]}: {error}") from error
    if done.returncode != 0:
        raise BenchError(f"{' '.join(words)} failed:\n{done.stderr}")
    return done.stdout


def run_plain(bench: Bench, operation: str, size: int, count: int) -> list[str]:
    """Returns the seconds for one operation, the provider and libfabric's version."""
    program = bench.build / "bench/bench_plain_fabric"
    counts = WINDOW, warm_up_count(OFI, size), count
    return output_of(program, *bench.cpus.split(","), operation, size, *counts).split()


def plain_window(bench: Bench, operation: str, size: int, ours: Probe) -> float:
    return float(run_plain(bench, operation, size, bench.counts[ours])[0])


def shared_provider(bench: Bench) -> str:
    """libfabric 2 has both tcp and tcp;ofi_rxm, and a ratio across the two would mean nothing."""
    _, provider, version = run_plain(bench, "get", KIB, 1)
    devices = json.loads(output_of(bench.build / "bin/ferrule", "info", "--json"))["devices"]
    ours = " ".join(device["detail"] for device in devices if device["transport"] == "ofi")
    if provider not in re.findall(r"[\w;]*\w", ours):
        raise BenchError(f"the plain program chose {provider}, but Ferrule says: {ours}")
    return f"libfabric {version}'s {provider}"


def print_windows(bench: Bench, wanted: re.Pattern[str]) -> None:
    rows = {
        title: (operation, test, size)
        for operation, test in [("get", "ucp_get"), ("put", "ucp_put_bw")]
        for size in [256 * KIB, MIB, 4 * MIB]
        for title in [f"libfabric, window of {WINDOW} {operation}s of {size_name(size)}"]
        if wanted.search(title)
    }
    if not rows:
        return
    print_heading(f"On {shared_provider(bench)}", "Plain")
    for title, (operation, test, size) in rows.items():
        ours = replace(perf(OFI, test, size, "-z --own-memory"), fewest=2 * WINDOW)
        plain = partial(plain_window, bench, operation, size, ours)
        figures = bench.alternate([partial(bench.take, ours), plain])
        print_row(title, bandwidth(size), WINDOW_TARGET, figures)
