"""What a client test is, how it is run, and how it is shown to have run on Ferrule."""

import functools
import os
import re
import subprocess
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from installs import ROOT, output_of

ISOLATE = ROOT / "tests/harness/isolate.sh"

# Settings of the user's that would change what is being tested.
FOREIGN_VARIABLES = re.compile(
    r"(UCX|FERRULE|OMPI|PRTE|PMIX|MPIR|MPICH|MPI4PY|UCC|FI)_|LD_PRELOAD$"
)

FRAMES_LINE = re.compile(r"^\[(\S+)\] Ferrule INFO: worker .* received frames: (.*)$", re.MULTILINE)

LOADED_LINE = re.compile(r"^ *(\d+):\tcalling init: (/.*)$", re.MULTILINE)

# Each of UCX's libraries and modules defines or imports one of these, and none of Ferrule's does.
UCX_SYMBOLS = {"ucs_global_opts", "ucm_global_opts", "ucs_debug_is_error_signal"}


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
    # Judges the output and the working folder, and counts tests: "passed", "skipped", "excluded".
    check: Callable[[str, Path], Counter]
    environment: dict[str, str] = field(default_factory=dict)
    seconds: int = 180
    # How many workers in each process must have had traffic. Every layer of a client has its own.
    workers: int = 1
    # Whether the processes start others, which the client may treat as if on another host.
    spawns: bool = False
    # Replaces prove_traffic() for a client that exits without destroying its workers.
    prove: Callable[[Path, "Job", str], None] | None = None
    # Whether to record what every process loads, and on Ferrule to prove_no_ucx() from that.
    without_ucx: bool = False


@dataclass(frozen=True)
class Case:
    client: str
    work: str
    route: Route
    # Installs the client and builds the job. It is given the words that put a command on Ferrule,
    # which are none for a run on UCX.
    prepare: Callable[[list], Job]
    # A slow case runs only when asked for.
    slow: bool = False

    @property
    def name(self) -> str:
        return f"{self.client}/{self.work}/{self.route.name}"


def workers_by_process(folder: Path) -> dict[str, list[set[str]]]:
    """For each worker, the transports over which it heard from other workers."""
    workers = defaultdict(list)
    for log in folder.glob("*.log"):
        for process, counts in FRAMES_LINE.findall(log.read_text(errors="replace")):
            workers[process].append(set(re.findall(r"(\w+)=[1-9]", counts)) - {"self"})
    return workers


def prove_traffic(folder: Path, job: Job, transport: str) -> None:
    """An MPI can carry on without UCX, so success alone says nothing about Ferrule."""
    processes = workers_by_process(folder)
    if len(processes) < job.processes or (len(processes) > job.processes and not job.spawns):
        raise Failure(f"{len(processes)} of {job.processes} processes reported a Ferrule worker")
    allowed = {transport, "tcp"} if job.spawns else {transport}
    for process, workers in processes.items():
        used = set().union(*workers)
        if not used <= allowed:
            raise Failure(f"{process} should have used {transport}, but used {sorted(used)}")
        busy = sum(map(bool, workers))
        if busy < job.workers:
            raise Failure(f"{busy} of {job.workers} workers in {process} had traffic")


def libraries_by_process(folder: Path) -> dict[str, set[Path]]:
    """What each process of a job loaded, even briefly, by the dynamic loader's own account."""
    libraries = defaultdict(set)
    for trace in folder.glob("loader.*"):
        for process, path in LOADED_LINE.findall(trace.read_text(errors="replace")):
            libraries[process].add(Path(path))
    return libraries


def loaded_libraries(folder: Path) -> set[Path]:
    return {path.resolve() for path in set().union(*libraries_by_process(folder).values())}


@functools.cache
def is_ucx(library: Path) -> bool:
    """Wheels rename their copies, so this goes by what is in the file."""
    return not UCX_SYMBOLS.isdisjoint(output_of("nm", "--dynamic", "--quiet", library).split())


def prove_no_ucx(folder: Path, job: Job) -> None:
    """The ranks must be in the loader's record, or its silence about UCX would mean nothing."""
    recorded = libraries_by_process(folder).keys()
    ranks = {log.stem.rpartition("-")[2] for log in folder.glob("*.log")} & recorded
    if not recorded or len(ranks) < job.processes:
        raise Failure(f"the loader recorded {len(ranks)} of {job.processes} processes on Ferrule")
    # A process may load a file through a descriptor, which is gone by now.
    found = sorted(str(p) for p in loaded_libraries(folder) if p.is_file() and is_ucx(p))
    if found:
        raise Failure(f"UCX was loaded: {', '.join(found)}")


def execute(job: Job, settings: dict[str, str], folder: Path) -> str:
    environment = {name: v for name, v in os.environ.items() if not FOREIGN_VARIABLES.match(name)}
    environment |= {"TMPDIR": str(folder), "OPENBLAS_NUM_THREADS": "1"} | job.environment | settings
    if job.without_ucx:
        environment |= {"LD_DEBUG": "files", "LD_DEBUG_OUTPUT": str(folder / "loader")}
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
        (job.prove or prove_traffic)(folder, job, case.route.transport)
    if ferrule and job.without_ucx:
        prove_no_ucx(folder, job)
    return counts
