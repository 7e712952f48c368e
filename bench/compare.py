"""Compares Ferrule with UCX: one client binary, two pinned processes, short alternating runs."""

from __future__ import annotations

import argparse
import csv
import os
import re
import statistics
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from measures import MEASURES, Measure

TRIAL_ITERATIONS = 100
RUN_LIMIT_SECONDS = 120


class BenchError(Exception):
    """A figure could not be taken, or would not mean what the table says."""


@dataclass(frozen=True)
class Library:
    name: str
    folder: Path


@dataclass(frozen=True)
class Client:
    binary: Path
    cpus: str

    def run(self, library: Library, measure: Measure, iterations: int) -> dict[str, str]:
        """Returns the final CSV row of one run."""
        env = {k: v for k, v in os.environ.items() if not k.startswith(("UCX_", "FERRULE_", "LD_"))}
        env.update(measure.route.settings, LD_LIBRARY_PATH=str(library.folder))
        command = [str(self.binary), "--pair", "-v", "-f", "-X", "-c", self.cpus]
        command += ["-n", str(iterations), *measure.options.split()]
        what = f"'{measure.title}' on {library.name}"
        try:
            done = subprocess.run(
                command, env=env, capture_output=True, text=True, timeout=RUN_LIMIT_SECONDS
            )
        except subprocess.TimeoutExpired as error:
            raise BenchError(f"{what} took over {RUN_LIMIT_SECONDS} s") from error
        if done.returncode != 0:
            raise BenchError(f"{what} failed:\n{done.stdout}{done.stderr}")

        mapped = re.findall(r"^mapped: (.*)$", done.stderr, re.MULTILINE)
        if [Path(path).resolve() for path in mapped] != [
            (library.folder / "libucp.so.0").resolve()
        ]:
            raise BenchError(f"{what} mapped {mapped}, not the libucp in {library.folder}")
        # UCX logs to standard output, in lines that start with a bracket.
        row = next(csv.DictReader(line for line in done.stdout.splitlines() if line[:1] != "["))
        if not measure.route.transports & set(row["transports"].split("+")):
            raise BenchError(f"{what} used the wrong transport: {row['transports']}")
        return row

    def calibrate(self, library: Library, measure: Measure, seconds: float) -> int:
        """Finds how many iterations last about `seconds`."""
        iterations = TRIAL_ITERATIONS
        while True:
            rate = float(self.run(library, measure, iterations)["overall_mr"])
            enough = int(seconds * rate / measure.figure.messages_per_iteration)
            if enough < 20 * iterations:
                return max(enough, TRIAL_ITERATIONS)
            iterations = enough // 10


def compare(
    client: Client, libraries: list[Library], measure: Measure, rounds: int, seconds: float
) -> tuple[float, float, list[float]]:
    """Returns each library's median figure, and the ratio in every round."""
    iterations = {library: client.calibrate(library, measure, seconds) for library in libraries}
    figures: dict[Library, list[float]] = {library: [] for library in libraries}
    for number in range(rounds):
        # Taking turns to go first cancels any drift in the machine's speed.
        for library in libraries[:: -1 if number % 2 else 1]:
            row = client.run(library, measure, iterations[library])
            figures[library].append(measure.figure.read(row))
    ours, theirs = figures.values()
    ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
    return statistics.median(ours), statistics.median(theirs), ratios


def print_table(client: Client, libraries: list[Library], args: argparse.Namespace) -> None:
    width = max(len(measure.title) for measure in args.measures)
    print(f"Medians of {args.rounds} alternating runs of {args.seconds} s on CPUs {client.cpus}")
    for library in libraries:
        print(f"{library.name}: {library.folder}")
    print(f"\n{'':{width}} {'Ferrule':>9} {'UCX':>9} {'':4} {'Ratio':>6} {'Range':>13}  Target")
    for measure in args.measures:
        ours, theirs, ratios = compare(client, libraries, measure, args.rounds, args.seconds)
        ratio = statistics.median(ratios)
        spread = f"{min(ratios):.2f}-{max(ratios):.2f}"
        print(
            f"{measure.title:{width}} {ours:9.3f} {theirs:9.3f} {measure.figure.unit:4} "
            f"{ratio:6.2f} {spread:>13}  {measure.verdict(ratio)}",
            flush=True,
        )


def enter_network_namespace() -> None:
    """Starts again where loopback is the only interface, so that neither library picks another."""
    unshare = ["unshare", "-n" if os.geteuid() == 0 else "-Urn"]
    try:
        subprocess.run([*unshare, "ip", "link", "set", "lo", "up"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise BenchError(
            f"cannot make a network namespace ({error}); --no-namespace runs without one"
        ) from error
    script = 'ip link set lo up && exec "$@"'
    again = [sys.executable, *sys.argv, "--no-namespace"]
    os.execvp(unshare[0], [*unshare, "sh", "-c", script, "sh", *again])


def default_cpus() -> str:
    """The first two allowed CPUs, on different cores if there are two."""
    first, *others = sorted(os.sched_getaffinity(0))
    if not others:
        raise BenchError("the comparison needs two CPUs")

    def core(cpu: int) -> str:
        siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        return siblings.read_text() if siblings.exists() else str(cpu)

    return f"{first},{next((cpu for cpu in others if core(cpu) != core(first)), others[0])}"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help="Ferrule's build folder")
    parser.add_argument("--ucx", type=Path, required=True, help="the prefix that holds UCX's lib/")
    parser.add_argument("--filter", default="", help="only the rows that match this expression")
    parser.add_argument("--rounds", type=int, default=7, help="pairs of runs for each row (7)")
    parser.add_argument("--seconds", type=float, default=0.3, help="the length of a run (0.3)")
    parser.add_argument("--cpus", help="the client's and the server's CPU, as in 0,2")
    parser.add_argument(
        "--no-namespace", action="store_true", help="stay in this network namespace"
    )
    args = parser.parse_args()

    if args.rounds < 1 or not 0 < args.seconds <= 10:
        parser.error("--rounds must be at least 1, and --seconds above 0 and at most 10")
    try:
        args.measures = [m for m in MEASURES if re.search(args.filter, m.title, re.IGNORECASE)]
    except re.error as error:
        parser.error(f"--filter: {error}")
    if not args.measures:
        parser.error("--filter matches none of: " + "; ".join(m.title for m in MEASURES))
    return args


def main() -> None:
    args = parse_arguments()
    client = Client(args.build.resolve() / "bench/bench_client", args.cpus or default_cpus())
    libraries = [
        Library("Ferrule", args.build.resolve() / "lib/ferrule"),
        Library("UCX", args.ucx.resolve() / "lib"),
    ]
    for needed in [client.binary, *(library.folder / "libucp.so.0" for library in libraries)]:
        if not needed.exists():
            raise BenchError(f"{needed} does not exist")
    if not args.no_namespace:
        enter_network_namespace()
    print_table(client, libraries, args)


if __name__ == "__main__":
    try:
        main()
    except BenchError as problem:
        sys.exit(f"compare.py: {problem}")
