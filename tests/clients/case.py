"""What a client test is, how it is run, and how it is shown to have run on Ferrule."""

import os
import re
import subprocess
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from installs import ROOT

ISOLATE = ROOT / "tests/tools/isolate.sh"

# Settings of the user's that would change what is being tested.
FOREIGN_VARIABLES = re.compile(r"(UCX|FERRULE|OMPI|PRTE|PMIX|MPIR|MPICH|MPI4PY)_|LD_PRELOAD$")

FRAMES_LINE = re.compile(r"^\[(\S+)\] Ferrule INFO: worker .* received frames: (.*)$", re.MULTILINE)


class Failure(Exception):
    pass


@dataclass(frozen=True)
class Route:
    """The settings of a run, and the one transport that should then join its processes."""

    name: str
    settings: dict[str, str]
    transport: str


@dataclass(frozen=True)
class Job:
    """A command that is ready to run."""

    command: list
    processes: int
    # Judges the output and the working folder, and counts tests as "passed" or "skipped".
    check: Callable[[str, Path], Counter]
    environment: dict[str, str] = field(default_factory=dict)
    seconds: int = 180


@dataclass(frozen=True)
class Case:
    client: str
    work: str
    route: Route
    # Installs the client and builds the job. It is given the words that put a command on Ferrule,
    # which are none for a run on UCX.
    prepare: Callable[[list], Job]

    @property
    def name(self) -> str:
        return f"{self.client}/{self.work}/{self.route.name}"


def frames_by_process(folder: Path) -> dict[str, Counter]:
    frames = defaultdict(Counter)
    for log in folder.glob("*.log"):
        for process, counts in FRAMES_LINE.findall(log.read_text(errors="replace")):
            frames[process].update({name: int(n) for name, n in re.findall(r"(\w+)=(\d+)", counts)})
    return frames


def prove_traffic(folder: Path, processes: int, transport: str) -> None:
    """An MPI can carry on without UCX, so success alone says nothing about Ferrule."""
    frames = frames_by_process(folder)
    if len(frames) != processes:
        raise Failure(f"{len(frames)} of {processes} processes reported a Ferrule worker")
    for process, counts in frames.items():
        if {name for name, n in counts.items() if n and name != "self"} != {transport}:
            raise Failure(f"{process} should have used {transport}, but received {dict(counts)}")


def execute(job: Job, settings: dict[str, str], folder: Path) -> str:
    environment = {name: v for name, v in os.environ.items() if not FOREIGN_VARIABLES.match(name)}
    environment |= {"TMPDIR": str(folder), "OPENBLAS_NUM_THREADS": "1"} | job.environment | settings
    output = folder / "job.out"
    try:
        with output.open("w") as stream:
            status = subprocess.run(
                [ISOLATE, *job.command],
                cwd=folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=stream,
                stderr=subprocess.STDOUT,
                timeout=job.seconds,
            ).returncode
    except subprocess.TimeoutExpired:
        raise Failure(f"still running after {job.seconds} s") from None
    if status != 0:
        raise Failure(f"exit status {status}")
    return output.read_text(errors="replace")


def run(case: Case, ferrule: Path | None, folder: Path) -> Counter:
    """Runs a case in an empty `folder`, on the client's own UCX if `ferrule` is None."""
    job = case.prepare([ferrule, "run"] if ferrule else [])
    logging = {"UCX_LOG_LEVEL": "info", "UCX_LOG_FILE": f"{folder}/%h-%p.log"} if ferrule else {}
    counts = job.check(execute(job, case.route.settings | logging, folder), folder)
    if ferrule:
        prove_traffic(folder, job.processes, case.route.transport)
    return counts
