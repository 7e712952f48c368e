"""Starting ranks, and judging how they end. Each suite runs in namespaces of its own."""

import os
import re
import signal
import subprocess
import sys
import tempfile
import time
import unittest
from contextlib import suppress
from pathlib import Path

HARNESS = Path(__file__).resolve().parents[1] / "harness"
BUILD = Path(os.environ["BUILD_DIR"]).resolve()
FIXTURES = BUILD / "tests/bootstrap"
RANK = FIXTURES / "bootstrap_rank"
FERRULE = BUILD / "bin/ferrule"
MODULES = BUILD / "lib/ferrule/modules"
SECONDS = 60

# Open MPI's launcher and its child both set the child's process group. The launcher warns if the
# child has done so and run its program first, which is a matter of scheduling.
LAUNCHER_NOISE = re.compile(r"^\[\S+\] plm:rsh: Warning: setpgid\(.* failed in parent .*\n", re.M)

# Everything that a job can do. The long all-gather overflows the buffers of a socket.
WORK = "join timed-barrier gather=0 gather=1 gather=13 gather=1500000 connect talk straggle".split()


def wait_until(condition):
    deadline = time.monotonic() + SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise AssertionError("waited in vain")
        time.sleep(0.005)


class Process:
    def __init__(self, command, folder: Path, variables: dict):
        self.file = Path(tempfile.mkdtemp(dir=folder)) / "output"
        base = {"PATH": os.environ["PATH"], "HOME": folder, "TMPDIR": folder}
        with self.file.open("w") as output:
            self.child = subprocess.Popen(
                command,
                env={name: str(value) for name, value in (base | variables).items()},
                cwd=folder,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )

    @property
    def output(self) -> str:
        return LAUNCHER_NOISE.sub("", self.file.read_text(errors="replace"))

    def wait(self) -> int:
        try:
            return self.child.wait(SECONDS)
        except subprocess.TimeoutExpired:
            raise AssertionError(f"still running, after:\n{self.output}") from None

    def kill(self):
        with suppress(ProcessLookupError):
            os.killpg(self.child.pid, signal.SIGKILL)
        self.child.wait()


class JobTest(unittest.TestCase):
    def setUp(self):
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.folder = Path(scratch.name)

    def start(self, *command, **variables) -> Process:
        process = Process(command, self.folder, variables)
        self.addCleanup(process.kill)
        return process

    def assert_prints(self, process: Process, *lines: str):
        """It succeeds and prints nothing else, though in any order."""
        self.assertEqual(process.wait(), 0, process.output)
        self.assertCountEqual(process.output.splitlines(), lines, process.output)

    def assert_ends(self, process: Process, status: int, *parts: str):
        self.assertEqual(process.wait(), status, process.output)
        self.assertNotIn("Sanitizer", process.output)
        for part in parts:
            self.assertIn(part, process.output)

    def assert_fails(self, process: Process, *parts: str):
        self.assert_ends(process, 1, *parts)


def main():
    if os.environ.get("ISOLATED"):
        unittest.main()
    isolate = HARNESS / "isolate.sh"
    if subprocess.run([isolate, "true"]).returncode != 0:
        print("Skipped: cannot make namespaces")
        sys.exit(77)
    os.execve(isolate, [isolate, sys.executable, "-B", *sys.argv], os.environ | {"ISOLATED": "1"})
