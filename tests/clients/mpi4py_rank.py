"""One rank of a run of mpi4py's tests. It leaves a log in rankN.out and counts in rankN.json."""

import argparse
import faulthandler
import fnmatch
import json
import os
import sys
import unittest
from pathlib import Path

from mpi4py import MPI

SECONDS_PER_TEST = 120


class WatchedResult(unittest.TextTestResult):
    """A test that hangs shows where, and ends the job."""

    def startTest(self, test):
        faulthandler.dump_traceback_later(SECONDS_PER_TEST, exit=True)
        super().startTest(test)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="mpi4py's folder of tests")
    parser.add_argument("modules", nargs="+")
    parser.add_argument("--exclude", action="append", default=[], metavar="MODULE.CLASS.TEST")
    return parser.parse_args()


def flatten(suite):
    for member in suite:
        yield from flatten(member) if isinstance(member, unittest.TestSuite) else [member]


def without(tests: list, patterns: list[str]) -> list:
    names = [test.id() for test in tests]
    excluded = set()
    for pattern in patterns:
        matches = fnmatch.filter(names, pattern)
        if not matches:
            sys.exit(f"The exclusion '{pattern}' matches no test.")
        excluded.update(matches)
    return [test for test in tests if test.id() not in excluded]


def main() -> None:
    arguments = parse_arguments()
    rank = MPI.COMM_WORLD.rank
    # A file for each rank, since mpiexec would interleave their reports.
    with open(f"rank{rank}.out", "w") as log:
        os.dup2(log.fileno(), sys.stderr.fileno())
    faulthandler.enable()

    sys.path.insert(0, arguments.folder)
    found = list(flatten(unittest.defaultTestLoader.loadTestsFromNames(arguments.modules)))
    tests = without(found, arguments.exclude)

    # After a failure the other ranks might wait for ever, so the first one ends the job.
    runner = unittest.TextTestRunner(verbosity=2, failfast=True, resultclass=WatchedResult)
    result = runner.run(unittest.TestSuite(tests))
    if not result.wasSuccessful():
        MPI.COMM_WORLD.Abort(1)

    # unittest also lists skipped subtests, which have names of their own.
    skipped = len({test.id() for test, _ in result.skipped} & {test.id() for test in tests})
    counts = {"passed": len(tests) - skipped, "skipped": skipped}
    counts["excluded"] = len(found) - len(tests)
    Path(f"rank{rank}.json").write_text(json.dumps(counts))
    # Some modules never leave their rank, and would show nothing of who carries the traffic.
    MPI.COMM_WORLD.alltoall([rank] * MPI.COMM_WORLD.size)


if __name__ == "__main__":
    main()
