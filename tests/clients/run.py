"""Runs unmodified UCX clients on Ferrule, and checks that Ferrule carried their traffic."""

import argparse
import fnmatch
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path

import bootstrap_jobs
import mpi
import mpi_fabric
import nixl_cases
import open_mpi_layers
import openshmem
import realm
import regressions
import resets
import services
import stalls
import ucc
import ucc_settings
from case import ISOLATE, Case, Failure, run

# Each family of clients is a module that lists its cases.
FAMILIES = [mpi, openshmem, ucc, realm, services]
# These have no run on UCX that could pass.
FERRULE_ONLY = [
    mpi_fabric,
    bootstrap_jobs,
    open_mpi_layers,
    ucc_settings,
    nixl_cases,
    regressions,
    resets,
    stalls,
]

OUTCOMES = ["passed", "skipped", "excluded"]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--build", type=Path, default="build/release", help="build folder or prefix"
    )
    parser.add_argument("--reference", action="store_true", help="run on each client's own UCX")
    parser.add_argument("--all", action="store_true", help="include the slow cases")
    parser.add_argument("--list", action="store_true", help="name the cases and stop")
    parser.add_argument(
        "patterns",
        nargs="*",
        metavar="PATTERN",
        help="run the cases whose CLIENT/WORK/ROUTE contains any of these; * is a wildcard",
    )
    return parser.parse_args()


def select(patterns: list[str], slow_too: bool, reference: bool) -> list[Case]:
    families = FAMILIES if reference else FAMILIES + FERRULE_ONLY
    cases = [case for family in families for case in family.cases() if slow_too or not case.slow]
    for pattern in patterns:
        if not fnmatch.filter((case.name for case in cases), f"*{pattern}*"):
            sys.exit(f"No case matches '{pattern}'; --list names them, and --all adds more.")
    return [c for c in cases if any(fnmatch.fnmatch(c.name, f"*{p}*") for p in patterns or ["*"])]


def show_evidence(folder: Path) -> None:
    for file in sorted([*folder.glob("*.out"), *folder.glob("*.log")]):
        for line in file.read_text(errors="replace").splitlines()[-20:]:
            print(f"    {file.name}: {line}")
    print(f"    These files are kept in {folder}", flush=True)


def run_and_report(case: Case, ferrule: Path | None) -> Counter:
    folder = Path(tempfile.mkdtemp(prefix="ferrule-"))
    start = time.monotonic()
    try:
        counts = run(case, ferrule, folder)
    except Failure as failure:
        print(f"FAILED {case.name}: {failure}")
        show_evidence(folder)
        return Counter(failed=1)
    shutil.rmtree(folder)
    tally = " ".join(f"{counts[outcome]:4} {outcome}" for outcome in OUTCOMES)
    print(f"ok     {case.name:52} {tally} {time.monotonic() - start:6.1f} s", flush=True)
    return counts


def print_totals(library: str, totals: dict[tuple[str, str], Counter]) -> None:
    headings = "".join(f"{outcome.title():>9}" for outcome in OUTCOMES)
    print(f"\n{'On ' + library:26} {'Route':8}{headings}  Cases failed")
    for (client, route), counts in totals.items():
        tests = "".join(f"{counts[outcome]:9}" for outcome in OUTCOMES)
        print(f"{client:26} {route:8}{tests} {counts['failed']:13}")


def main() -> int:
    arguments = parse_arguments()
    cases = select(arguments.patterns, arguments.all, arguments.reference)
    if arguments.list:
        print(*(case.name for case in cases), sep="\n")
        return 0

    ferrule = None if arguments.reference else arguments.build.resolve() / "bin/ferrule"
    if ferrule and not ferrule.exists():
        sys.exit(f"{ferrule} does not exist; run make, or name the build folder with --build.")
    if subprocess.run([ISOLATE, "true"]).returncode != 0:
        sys.exit("These tests need network namespaces: permit user namespaces, or run as root.")

    totals = defaultdict(Counter)
    for case in cases:
        totals[case.client, case.route.name] += run_and_report(case, ferrule)
    print_totals("Ferrule" if ferrule else "UCX", totals)
    return int(any(counts["failed"] for counts in totals.values()))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except subprocess.CalledProcessError as error:
        sys.exit(f"Cannot install a client: {error}")
