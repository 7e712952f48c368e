"""One rank of one of mpi4py's test modules. Usage: mpi4py_rank.py TESTS_FOLDER MODULE"""

import os
import runpy
import sys

from mpi4py import MPI

tests, module = sys.argv[1:]

# A file for each rank, since mpiexec would interleave their reports.
with open(f"rank{MPI.COMM_WORLD.rank}.out", "w") as report:
    os.dup2(report.fileno(), sys.stderr.fileno())

sys.argv = [os.path.join(tests, "main.py"), "--verbose", "--no-builddir", module]
try:
    runpy.run_path(sys.argv[0], run_name="__main__")
except SystemExit as ending:
    if ending.code:
        MPI.COMM_WORLD.Abort(1)

# Some modules never leave their rank, and would show nothing of who carries the traffic.
MPI.COMM_WORLD.Barrier()
