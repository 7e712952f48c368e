"""Compares Ferrule over libfabric's tcp provider with fi_pingpong on the same provider."""

from __future__ import annotations

import argparse
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

from compare import BenchError, Client, Library, default_cpus, enter_network_namespace
from measures import LATENCY, Measure, Route

OFI = Route({"UCX_TLS": "ofi", "FI_PROVIDER": "tcp"}, {"ofi"})
SIZES = {"8 B": 8, "4 KiB": 4096, "64 KiB": 65536, "1 MiB": 1 << 20}
TARGET = 1.15


def pingpong(size: int, iterations: int, cpus: str) -> float:
    """Returns the time of one transfer in microseconds."""
    client_cpu, server_cpu = cpus.split(",")
    command = ["fi_pingpong", "-p", "tcp", "-e", "rdm", "-S", str(size), "-I", str(iterations)]
    with subprocess.Popen(
        ["taskset", "-c", server_cpu, *command], stdout=subprocess.DEVNULL
    ) as server:
        try:
            for _ in range(50):  # until the server listens
                time.sleep(0.05)
                done = subprocess.run(
                    ["taskset", "-c", client_cpu, *command, "127.0.0.1"],
                    capture_output=True,
                    text=True,
                    timeout=120,
                )
                if done.returncode == 0:
                    return float(done.stdout.split()[-2])
            raise BenchError(f"fi_pingpong failed:\n{done.stderr}")
        finally:
            server.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help="Ferrule's build folder")
    parser.add_argument("--rounds", type=int, default=7, help="pairs of runs for each row (7)")
    parser.add_argument("--no-namespace", action="store_true", help="stay in this namespace")
    args = parser.parse_args()
    if not args.no_namespace:
        enter_network_namespace()
    client = Client(args.build.resolve() / "bench/bench_client", default_cpus())
    ferrule = Library("Ferrule", args.build.resolve() / "lib/ferrule")
    if "LD_LIBRARY_PATH" in os.environ:
        raise BenchError("LD_LIBRARY_PATH is set, and might give the two different libfabrics")

    print(f"\n{'libfabric tcp, latency':24} {'Ferrule':>9} {'fi_pingpong':>12}     Ratio  Target")
    for title, size in SIZES.items():
        measure = Measure(title, OFI, f"-t tag_lat -s {size}", LATENCY, TARGET)
        iterations = client.calibrate(ferrule, measure, 0.5)
        ours, theirs = [], []
        for _ in range(args.rounds):
            ours.append(LATENCY.read(client.run(ferrule, measure, iterations)))
            theirs.append(pingpong(size, iterations, client.cpus))
        ratio = statistics.median(a / b for a, b in zip(ours, theirs, strict=True))
        print(
            f"{title:24} {statistics.median(ours):9.2f} {statistics.median(theirs):12.2f} us "
            f"{ratio:6.2f}  {measure.verdict(ratio)}",
            flush=True,
        )


if __name__ == "__main__":
    try:
        main()
    except BenchError as problem:
        sys.exit(f"fabric.py: {problem}")
