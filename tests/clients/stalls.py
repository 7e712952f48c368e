"""What `ferrule inspect` says of MPI jobs that stall, and of their healthy twins.

The cases run this file as a program inside their namespaces, where it plays stalls.c's scenes one
after another. A scene passes once its verdict has been seen, so a slow machine only takes longer.
"""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from case import Case, Failure, Job
from installs import compiled, conda_env
from mpi_libraries import DEFAULT, OPEN_MPIS, install
from open_mpi_layers import program

RANKS = 3
PATIENCE = 0.5
TIME_LIMIT = 60
WAITED = r"has waited [\d.]+ s for"
MISMATCH = (
    rf"rank 0 {WAITED} tag 4343 from rank 1\. A message from rank 1 with tag 4242 lies unreceived\."
)


@dataclass(frozen=True)
class Scene:
    """`words` must match the start of the first finding. A sound twin must be called healthy."""

    play: str
    status: str
    kind: str = ""
    words: str = ""
    settings: dict[str, str] = field(default_factory=dict)
    # What is done to rank 1 from outside.
    blow: signal.Signals | None = None
    has_twin: bool = False


SCENES = {
    "mismatch": Scene("mismatch", "stuck", "tag_mismatch", MISMATCH, has_twin=True),
    "synchronous": Scene("synchronous", "stuck", "tag_mismatch", MISMATCH),
    "probe": Scene("probe", "stuck", "tag_mismatch", MISMATCH, has_twin=True),
    "finalize": Scene("finalize", "stuck", "tag_mismatch", MISMATCH + " rank 1 is idle"),
    # MPICH sleeps in MPI_Finalize, as a rank might that has more to send.
    "finalize-asleep": Scene(
        "finalize", "waiting", "tag_mismatch", MISMATCH + " rank 1 has made no .* MPI_Finalize"
    ),
    "communicator": Scene(
        "communicator",
        "stuck",
        "tag_mismatch",
        rf"rank 2 {WAITED} tag 4242 from rank 0\. "
        r"A message from rank 0 with tag 4242 on communicator \d+ lies unreceived\.",
    ),
    "renumbered": Scene(
        "renumbered",
        "stuck",
        "tag_mismatch",
        rf"rank 2 {WAITED} tag 4343 on communicator (\d+) from rank 0\. "
        r"A message from rank 0 with tag 4242 on communicator \1 lies unreceived\.",
    ),
    "source": Scene(
        "source",
        "stuck",
        "tag_mismatch",
        rf"rank 0 {WAITED} tag 4242 from rank 1\. A message from rank 2 with tag 4242 lies",
    ),
    "collective": Scene(
        "collective",
        "stuck",
        "tag_mismatch",
        rf"rank 2 {WAITED} any tag from rank 1\. A (broadcast|barrier) message from rank 1 lies",
    ),
    "cycle": Scene(
        "cycle",
        "stuck",
        "cycle",
        rf"3 ranks wait for each other: rank 0 {WAITED} tag 4242 from rank 2, "
        r"rank 2 for tag 4242 from rank 1, and rank 1 for tag 4242 from rank 0\.$",
        has_twin=True,
    ),
    "subcommunicator": Scene(
        "subcommunicator",
        "stuck",
        "cycle",
        rf"rank 0 {WAITED} tag 4242 from rank 1 of communicator \d+\. Every rank is waiting",
        has_twin=True,
    ),
    "stopped": Scene(
        "ring",
        "stuck",
        "stopped",
        rf"rank [02] {WAITED} .* rank 1\..* rank 1 is stopped, and has been away for",
        blow=signal.SIGSTOP,
        has_twin=True,
    ),
    "dead": Scene(
        "computing",
        "stuck",
        "dead_peer",
        rf"rank [02] {WAITED} .* rank 1\..* rank 1 was lost [\d.]+ s ago",
        blow=signal.SIGKILL,
    ),
    "computing": Scene(
        "computing",
        "waiting",
        "no_progress",
        rf"rank [02] {WAITED} .* from rank 1\. rank 1 has made no progress for [\d.]+ s, "
        r"and is computing\. 1 more rank waits, directly or not\.$",
        has_twin=True,
    ),
    "held": Scene(
        "flood",
        "waiting",
        "held",
        rf"rank 0 {WAITED} room to send to rank 1\. The budget of rank 1 holds it back.*"
        r"FERRULE_UNEXPECTED_BUDGET\. rank 1 has made no progress for [\d.]+ s, and is sleeping",
        {"FERRULE_UNEXPECTED_BUDGET": "16K"},
        has_twin=True,
    ),
    "slow": Scene(
        "ring",
        "slow",
        "slow_transport",
        r"3 pairs, such as rank 0 and rank \d, have moved .* over TCP instead of shared memory: "
        r".*UCX_TLS",
        {"UCX_TLS": "tcp,self"},
    ),
    "overlap": Scene("overlap", "healthy"),
    "napping": Scene("napping", "waiting", "cycle", r".* But rank \d may be watching something"),
    "bursts": Scene("bursts", "waiting", "cycle", r".* But rank \d may be watching something"),
    "thread": Scene("thread", "waiting", "cycle", r".* But rank 0 may .* have another thread"),
    "window": Scene("window", "waiting", "cycle", r".* But something else may yet end"),
    # Open MPI polls only the window's worker there, so the receive is not seen.
    "window-apart": Scene("window", "waiting", "long_wait", r".* rank 0 is in .* MPI_Win_wait"),
}

# The other version of each MPI shows that its tags are decoded, and how it ends.
COMMON_SCENES = [name for name in SCENES if not name.startswith(("finalize", "window"))]
TAG_SCENES = ["renumbered", "collective"]
PLAYED = {
    "debian-openmpi": [*COMMON_SCENES, "finalize", "window-apart"],
    "conda-openmpi": [*TAG_SCENES, "finalize"],
    "debian-mpich": [*COMMON_SCENES, "finalize-asleep", "window"],
    "conda-mpich-nolocal": [*TAG_SCENES, "finalize-asleep"],
}


# Inside the namespaces


def until(condition: Callable, complaint: Callable[[], str]):
    deadline = time.monotonic() + TIME_LIMIT
    while not (result := condition()):
        if time.monotonic() > deadline:
            sys.exit(complaint())
        time.sleep(0.1)
    return result


@contextlib.contextmanager
def running(command: list, settings: dict[str, str]) -> Iterator[dict[int, tuple[int, int]]]:
    """Yields each rank's process and that one's parent, once all have met."""
    log = Path("scene.out")
    with log.open("w") as stream:
        launcher = subprocess.Popen(command, env=os.environ | settings, stdout=stream)

    def announced():
        if launcher.poll() is not None:
            sys.exit(f"the launcher ended with status {launcher.returncode}")
        found = re.findall(r"rank (\d) is process (\d+) under (\d+)\s", log.read_text())
        return len(found) == RANKS and {int(r): (int(p), int(up)) for r, p, up in found}

    ranks = until(announced, lambda: "the ranks did not start")
    try:
        yield ranks
    finally:
        for pid in [launcher.pid, *(pid for both in ranks.values() for pid in reversed(both))]:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        launcher.wait()


def await_verdict(ferrule: str, pids: list[int], scene: Scene, name: str) -> None:
    """A job that is not meant to be stuck may not be called so even once."""
    command = [ferrule, "inspect", "--json", f"--patience={PATIENCE}", *map(str, pids)]
    earliest = time.monotonic() + (2 * PATIENCE if scene.status == "healthy" else 0)
    findings = []

    def is_reached() -> bool:
        is_late_enough = time.monotonic() >= earliest
        output = subprocess.run(command, stdout=subprocess.PIPE, text=True).stdout
        (job,) = json.loads(output)["jobs"]
        Path(f"{name}.json").write_text(output)
        findings[:] = job["findings"]
        if job["status"] == "stuck" and scene.status != "stuck":
            sys.exit(f"{name} was called stuck: {findings}")
        if job["status"] != scene.status or not is_late_enough:
            return False
        return not findings or (
            findings[0]["kind"] == scene.kind and bool(re.match(scene.words, findings[0]["text"]))
        )

    until(is_reached, lambda: f"{name} got another verdict: {findings}")
    print(f"{name} was called {scene.status}.", *(f["text"] for f in findings), flush=True)


def play(ferrule: str, command: list, name: str) -> None:
    scene = SCENES[name]
    with running([*command, scene.play, "faulty"], scene.settings) as ranks:
        pids = [pid for pid, _ in ranks.values()]
        victim, launcher = ranks[1]
        if scene.blow == signal.SIGKILL:
            # The job would end at once if a rank sent to the victim, or its launcher saw it die.
            await_verdict(ferrule, pids, SCENES["computing"], f"{name}-before")
            os.kill(launcher, signal.SIGSTOP)
            until(partial(is_stopped, launcher), lambda: "the launcher did not stop")
            pids.remove(victim)
        if scene.blow:
            os.kill(victim, scene.blow)
        await_verdict(ferrule, pids, scene, name)
    if scene.has_twin:
        with running([*command, scene.play, "sound"], scene.settings) as ranks:
            pids = [pid for pid, _ in ranks.values()]
            await_verdict(ferrule, pids, Scene(scene.play, "healthy"), f"{name}-twin")


def is_stopped(pid: int) -> bool:
    return "State:\tT" in Path(f"/proc/{pid}/status").read_text()


# The cases


def count_verdicts(names: list[str], output: str, folder: Path) -> Counter:
    wanted = {*names, *(f"{name}-twin" for name in names if SCENES[name].has_twin)}
    missing = wanted - set(re.findall(r"^(\S+) was called", output, re.MULTILINE))
    if missing:
        raise Failure(f"no verdict on {sorted(missing)}")
    return Counter(passed=len(wanted))


def prove_by_reports(folder: Path, job: Job, transport: str) -> None:
    """The ranks are killed before they can log their traffic, but the reports have it."""
    for file in folder.glob("*.json"):
        workers = json.loads(file.read_text())["jobs"][0]["workers"]
        used = {peer["transport"] for w in workers for peer in w["peers"] if "sent" in peer}
        if used - {"self"} != {"tcp" if file.stem == "slow" else transport}:
            raise Failure(f"{file.stem} used {sorted(used)}")


def build(client: str) -> Path:
    """Debian's MPICH comes without headers, and has the same binary interface as conda's."""
    if client in OPEN_MPIS:
        return program(install(client), "stalls.c")
    prefix = conda_env("mpich5")
    own = [f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-lmpi"]
    libraries = ["-l:libmpich.so.12"] if client == "debian-mpich" else own
    return compiled("stalls.c", f"-I{prefix}/include", *libraries)


def prepare(client: str, ferrule: list) -> Job:
    names = PLAYED[client]
    mpi = install(client) if client in OPEN_MPIS else install(client).yielding()
    job = mpi.launch(ferrule, RANKS, [build(client)], partial(count_verdicts, names))
    command = [sys.executable, "-B", __file__, ",".join(names), *job.command]
    return replace(job, command=command, seconds=600, prove=prove_by_reports)


def cases() -> Iterator[Case]:
    for client in PLAYED:
        yield Case(client, "stalls", DEFAULT, partial(prepare, client))


if __name__ == "__main__":
    for scene_name in sys.argv[1].split(","):
        play(sys.argv[2], sys.argv[2:], scene_name)
