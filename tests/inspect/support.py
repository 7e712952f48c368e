"""What the tests of `ferrule inspect` share. They look only at processes that they started."""

import json
import os
import re
import select
import signal
import subprocess
import tempfile
import time
import unicodedata
import unittest
from pathlib import Path

from boards import ALL_ONES, Board

HERE = Path(__file__).resolve().parent
BUILD = Path(os.environ["BUILD_DIR"]).resolve()
FERRULE = BUILD / "bin/ferrule"
ACTOR = BUILD / "tests/inspect/inspect_actor"
ISOLATE = HERE.parent / "harness/isolate.sh"
PID_NAMESPACE = ["unshare", "--map-root-user", "--pid", "--fork", "--kill-child", "--mount-proc"]
SANITIZED = bool(os.environ.get("SANITIZE"))
TIME_LIMIT = 60
PAYLOAD = b"private-payload!"


def environment(**variables) -> dict[str, str]:
    """A bare one, in which traffic stays on the loopback interface."""
    kept = {name: value for name, value in os.environ.items() if name.endswith("SAN_OPTIONS")}
    base = {"PATH": os.environ["PATH"], "UCX_NET_DEVICES": "lo"}
    return kept | base | {name: str(value) for name, value in variables.items()}


def until(condition, what="the condition"):
    """Returns the first true result."""
    deadline = time.monotonic() + TIME_LIMIT
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"gave up waiting for {what}")
        time.sleep(0.02)
    return result


def state_of(pid: int) -> str:
    return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[0].decode()


def width(text: str) -> int:
    return sum(1 + (unicodedata.east_asian_width(character) == "W") for character in text)


def workers_of(report) -> list[dict]:
    return [worker for job in report["jobs"] for worker in job["workers"]]


class Child(subprocess.Popen):
    def stop(self):
        self.send_signal(signal.SIGSTOP)
        until(lambda: state_of(self.pid) == "T", "the process to stop")

    def end(self):
        with self:
            self.kill()


class Actor(Child):
    """Drives actor.c. `prefix` is a command to run it under, such as `ferrule run`."""

    def __init__(self, variables, prefix=(), program=ACTOR, sender_mask=0, **options):
        super().__init__(
            [*prefix, program, str(sender_mask)],
            env=variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            **options,
        )
        self.endpoints = {}

    def answer(self) -> str:
        ready, _, _ = select.select([self.stdout], [], [], TIME_LIMIT)
        line = self.stdout.readline() if ready else b""
        assert line, "the actor did not answer"
        return line.decode().strip()

    def ask(self, *words) -> str:
        """Besides those below: worker (makes another), fork, undumpable, retire (main thread)."""
        self.stdin.write(" ".join(map(str, words)).encode() + b"\n")
        return self.answer()

    def connect(self, peer) -> str:
        """The methods that take a peer do this when they first need to."""
        if peer not in self.endpoints:
            self.endpoints[peer] = self.ask("connect", peer.address)
        return self.endpoints[peer]

    def send(self, peer, tag, length=8, count=1):
        self.ask("send", self.connect(peer), tag, length, count)

    def ssend(self, peer, tag, length=8, count=1):
        self.ask("ssend", self.connect(peer), tag, length, count)

    def recv(self, tag, length=8, count=1, mask=ALL_ONES):
        self.ask("recv", tag, mask, length, count)

    def probe(self, tag, mask=ALL_ONES):
        """It goes on probing until it is given another mode."""
        self.ask("probe", tag, mask)

    def attach(self, peer):
        """Precedes put() and get()."""
        self.ask("attach", self.connect(peer), peer.ask("expose"))

    def put(self, peer, length=8):
        self.ask("put", self.connect(peer), length)

    def get(self, peer, length=8):
        self.ask("get", self.connect(peer), length)

    def flush(self, peer):
        self.ask("flush", self.connect(peer))

    def close(self, peer):
        self.ask("close", self.endpoints.pop(peer))

    def mode(self, name):
        """What it does between commands.

        sleep    makes progress and then waits on the worker's descriptor; the default
        poll     spins on progress
        nap      makes progress every 2 ms, and sleeps in between
        compute  spins without progress
        idle     blocks without progress
        """
        assert name in ("sleep", "poll", "nap", "compute", "idle")
        self.ask("mode", name)

    def finish(self):
        """Waits until all of its operations have succeeded."""
        until(lambda: self.ask("pending") == "0 0", "the operations to succeed")


class InspectTest(unittest.TestCase):
    maxDiff = None

    def setUp(self):
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.folder = Path(scratch.name).resolve()

    def start(self, *command, **options) -> Child:
        child = Child(command, **options)
        self.addCleanup(child.end)
        return child

    def actor(self, rank=None, size=None, options=None, **variables) -> Actor:
        """A real worker. Keywords are its environment, as in UCX_TLS="tcp"."""
        if rank is not None:
            variables |= {"PMI_RANK": rank, "PMI_SIZE": size}
        actor = Actor(environment(**variables), **(options or {}))
        self.addCleanup(actor.end)
        self.assertEqual(actor.answer(), "ready")
        actor.address = actor.ask("address")
        return actor

    def forge(self, *boards: Board, **options) -> Child:
        """A sleeping process that shows these. Its `boards` are descriptors to rewrite them by."""
        fds = [os.memfd_create("ferrule-board") for _ in boards]
        child = self.start("sleep", "600", pass_fds=fds, **options)
        child.boards = fds
        for board, fd in zip(boards, fds, strict=True):
            self.addCleanup(os.close, fd)
            board.head.pid = child.pid
            board.write(fd)
        return child

    def ferrule(self, *arguments, status=0, prefix=(), program=FERRULE, **options):
        """A process among the arguments stands for its id. `status` may be a tuple."""
        words = [str(getattr(argument, "pid", argument)) for argument in arguments]
        options = {"env": environment(), "cwd": self.folder, "input": ""} | options
        result = subprocess.run(
            [*prefix, program, *words],
            capture_output=True,
            encoding="utf-8",
            timeout=TIME_LIMIT,
            **options,
        )
        # A sanitizer exits with the status of a stuck job.
        if re.search("Sanitizer|runtime error", result.stderr):
            self.fail(result.stderr)
        allowed = status if isinstance(status, tuple) else (status,)
        self.assertIn(result.returncode, allowed, result.stdout + result.stderr)
        return result

    def inspect(self, *arguments, status=(0, 1), **options) -> str:
        return self.ferrule("inspect", *arguments, status=status, **options).stdout

    def report(self, *arguments, **options):
        return json.loads(self.inspect("--json", *arguments, **options))

    def need(self, *command):
        attempt = subprocess.run([*command, "true"], capture_output=True, text=True)
        if attempt.returncode != 0:
            self.skipTest(f"cannot run {command[0]}: {attempt.stderr.strip()}")
