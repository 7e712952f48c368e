"""Who may look, what looking costs the job, and what a process that lies can do to the command."""

import contextlib
import ctypes
import errno
import os
import platform
import random
import re
import shutil
import signal
import struct
import threading
from pathlib import Path

from boards import PEERS_AT, Board, Head, Record
from support import (
    ACTOR,
    BUILD,
    PAYLOAD,
    SANITIZED,
    InspectTest,
    environment,
    state_of,
    until,
    workers_of,
)

FORMATS = [[], ["--all"], ["--json"], ["--prometheus"], ["--html", "page.html"]]
ALICE, BOB = 60001, 60002


def as_user(uid: int) -> list[str]:
    return ["setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups"]


def forbid_tracing():
    """Refuses the calls that Yama refuses: ptrace, process_vm_readv and _writev, pidfd_getfd."""
    calls = {"x86_64": [101, 310, 311, 438], "aarch64": [117, 270, 271, 438]}[platform.machine()]
    load_number, jump_if_equal, give = 0x20, 0x15, 0x06
    refuse, allow = 0x50000 | errno.EPERM, 0x7FFF0000
    steps = [(load_number, 0, 0, 0)]
    for call in calls:
        steps += [(jump_if_equal, 0, 1, call), (give, 0, 0, refuse)]
    steps.append((give, 0, 0, allow))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    no_new_privileges, set_seccomp, filter_mode = 38, 22, 2
    prctl, zero = ctypes.CDLL(None).prctl, ctypes.c_long(0)
    assert prctl(no_new_privileges, ctypes.c_long(1), zero, zero, zero) == 0
    assert prctl(set_seccomp, ctypes.c_long(filter_mode), program, zero, zero) == 0


def descriptors_of(pid: int) -> dict[Path, str]:
    found = {}
    for path in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):  # a live worker may close one meanwhile
            found[path] = os.readlink(path)
    return found


def board_of(pid: int) -> Path:
    (path,) = [path for path, link in descriptors_of(pid).items() if "ferrule-board" in link]
    return path


def busy_board(rank=0) -> Board:
    board = Board(rank, 4, client="libmpich.so.12")
    for number in range(4):
        peer = board.peer(Board(number, 4), "tcp", devices=["eth0"], sent=(1, 8), cause="reset")
        board.operation("receive", 30, tag=number << 32)
        board.operation("offer", 30, tag=number, peer=peer)
    return board


class Users(InspectTest):
    """Root acts as two ordinary users, with a copy of the programs that they can reach."""

    def setUp(self):
        super().setUp()
        self.alice = []
        self.folder.chmod(0o755)
        if os.geteuid() == 0:
            self.alice = as_user(ALICE)
            self.need(*self.alice, "env", f"--chdir={self.folder}")
        for path in ["bin/ferrule", "lib/ferrule/libucp.so.0", ACTOR.relative_to(BUILD)]:
            (self.folder / path).parent.mkdir(parents=True)
            shutil.copy(BUILD / path, self.folder / path)
        for path in self.folder.rglob("*"):
            path.chmod(0o755)
        self.command = self.folder / "bin/ferrule"

    def alices_actor(self, rank=None, **options):
        options |= {"prefix": self.alice, "program": self.folder / ACTOR.relative_to(BUILD)}
        return self.actor(rank, 2, options, LD_LIBRARY_PATH=self.folder / "lib/ferrule")

    def test_an_ordinary_user_needs_no_permission_to_trace(self):
        a, b = (self.alices_actor(rank, preexec_fn=forbid_tracing) for rank in range(2))
        b.recv(1, count=5)
        a.send(b, 1, count=5)
        b.finish()
        report = self.report(
            a,
            b,
            prefix=self.alice,
            program=self.command,
            preexec_fn=forbid_tracing,
            env=environment(ASAN_OPTIONS="detect_leaks=0"),  # the search for leaks traces
        )
        (peer,) = workers_of(report)[1]["peers"]
        self.assertEqual(peer["received"], {"count": 5, "bytes": 40})

    def test_another_user_is_refused(self):
        if not self.alice:
            self.skipTest("only root can act as two users")
        actor = self.alices_actor()
        bob = {"prefix": as_user(BOB), "program": self.command}
        result = self.ferrule("inspect", actor, status=2, **bob)
        self.assertIn(f"Process {actor.pid} belongs to another user", result.stderr)
        self.assertEqual(result.stdout, "")
        self.assertEqual(self.report(**bob)["jobs"], [])

        # The kernel refuses, and not just the command.
        theft = self.ferrule(board_of(actor.pid), prefix=as_user(BOB), program="cat", status=1)
        self.assertIn("Permission denied", theft.stderr)

        own = workers_of(self.report(prefix=self.alice, program=self.command))
        self.assertIn(actor.pid, [worker["pid"] for worker in own])

    def test_a_process_that_is_not_dumpable(self):
        actor = self.alices_actor()
        actor.ask("undumpable")
        result = self.ferrule("inspect", actor, prefix=self.alice, program=self.command, status=2)
        self.assertIn("not dumpable", result.stderr)


class GoodGuest(InspectTest):
    def all_output(self, *processes) -> bytes:
        text = "".join(self.inspect(*options, *processes) for options in FORMATS)
        return text.encode() + (self.folder / "page.html").read_bytes()

    def test_nothing_is_added_to_the_job(self):
        home = self.folder / "home"
        home.mkdir()
        actor = self.actor(options={"cwd": home}, HOME=home, TMPDIR=home, UCX_TLS="self")
        actor.mode("idle")
        board = board_of(actor.pid)

        def footprint():
            status = Path(f"/proc/{actor.pid}/status").read_text()
            lines = re.findall(r"(?m)^(?:Threads|TracerPid|SigCgt|SigPnd|ShdPnd):.*", status)
            return lines, descriptors_of(actor.pid), board.stat().st_blocks

        before = footprint()
        self.all_output(actor)
        self.assertEqual(footprint(), before)
        self.assertEqual(os.listdir(f"/proc/{actor.pid}/task"), [str(actor.pid)])
        sanitizers = sum(
            1 << number - 1 for number in [signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE]
        )
        (caught,) = [int(line.split()[1], 16) for line in before[0] if "SigCgt" in line]
        self.assertEqual(caught & 0x7FFFFFFF & ~(sanitizers if SANITIZED else 0), 0)
        self.assertEqual(board.stat().st_nlink, 0)
        self.assertEqual(list(home.iterdir()), [])

    def test_no_payload_key_or_secret_is_shown(self):
        for transport in ["sm", "tcp"]:
            a, b = (self.actor(UCX_TLS=transport) for _ in range(2))
            a.send(b, 1, length=64)
            a.attach(b)
            a.put(b, 64)
            a.flush(b)
            a.finish()
            a.mode("idle")
            until(lambda b=b: workers_of(self.report(b))[0]["unreceived_messages"])
            shown = self.all_output(a, b)
            shown += board_of(a.pid).read_bytes() + board_of(b.pid).read_bytes()
            self.assertNotIn(PAYLOAD, shown)

            # Whatever is random in an address or a key is a secret, except for the worker's id.
            place, key = b.ask("expose").split()
            blob = bytes.fromhex(b.address + key)
            own_id = int(workers_of(self.report(b))[0]["id"], 16).to_bytes(8, "little")
            secrets = {int(place, 16).to_bytes(8, "little")}
            for part in blob.split(own_id):
                words = (part[at : at + 8] for at in range(len(part) - 7))
                secrets |= {word for word in words if len(set(word)) >= 7 and not word.isascii()}
            self.assertGreater(len(secrets), 2)
            for secret in secrets:
                for form in [secret, secret.hex().encode(), secret[::-1].hex().encode()]:
                    self.assertNotIn(form, shown)

    def test_a_frozen_process_counts_as_stopped(self):
        private = ["unshare", "--mount"]
        self.need(*private)
        process = self.forge(Board())
        until(lambda: state_of(process.pid) == "S")
        group = re.search(r"(?m)^0::(.*)", Path(f"/proc/{process.pid}/cgroup").read_text())
        if not group:
            self.skipTest("there is no cgroup2")
        script = """
            mount -t tmpfs none /sys/fs/cgroup && mkdir -p "$0" || exit 9
            printf 'populated 1\nfrozen %s\n' "$1" >"$0/cgroup.events"
            shift && "$@"
        """
        for frozen, state in [("0", "sleeping"), ("1", "stopped")]:
            prefix = [*private, "sh", "-c", script, f"/sys/fs/cgroup{group[1]}", frozen]
            until(
                lambda p=prefix, s=state: workers_of(self.report(process, prefix=p))[0]["state"]
                == s
            )


class Liars(InspectTest):
    def keep_doing(self, action):
        done = threading.Event()

        def repeat():
            while not done.is_set():
                action()

        thread = threading.Thread(target=repeat)
        thread.start()
        self.addCleanup(thread.join)
        self.addCleanup(done.set)

    def survive(self, *processes, status=(0, 1, 2)):
        for options in FORMATS:
            result = self.ferrule("inspect", *options, *processes, status=status)
            self.assertNotRegex(result.stdout + result.stderr, "[\0-\t\v-\x1f\x7f-\x9f]")

    def test_names_stay_text(self):
        for name, shown in [
            ("größe-模型-🙂".encode(), "größe-模型-🙂"),
            (b"a\x1b[2J\r\n\x7fb", "a?[2J???b"),
            ("a\x9b\u202e\u2066\u2028b".encode(), "a????b"),
            (b"a\xff\xc0\xaf\xed\xa0\x80\xf4\x90\x80\x80b\xe2\x82", "a??????????b??"),
            (b"%s%n" + b"x" * 28, "%s%n" + "x" * 28),
        ]:
            with self.subTest(shown):
                board = Board(job=name, program=name, name=name)
                board.peer(None, "tcp", "lost", [name], address=name, cause=name)
                process = self.forge(board)
                self.survive(process, status=(0, 1))
                self.assertIn(f"Job {shown} ", self.inspect(process))
                (worker,) = workers_of(self.report(process))
                (peer,) = worker["peers"]
                texts = [worker["program"], peer["devices"], peer["address"], peer["cause"]]
                self.assertEqual(texts, [shown] * 4)

    def test_unusable_boards_are_explained(self):
        for members, size, message in [
            ({"version": 99}, None, "another release"),
            ({"magic": 7}, None, "is damaged"),
            ({"peer_count": 2**63}, None, "claims more than 262144 peers"),
            ({"peer_count": 200000}, 1 << 40, "claims more peers than it holds"),
            ({"peer_count": 1}, None, "is cut short"),
            ({}, 100, "is cut short"),
            ({}, 0, "has no Ferrule worker"),
        ]:
            with self.subTest(members):
                process = self.forge(Board(**members))
                if size is not None:
                    os.ftruncate(process.boards[0], size)
                self.assertIn(message, self.ferrule("inspect", process, status=2).stderr)

    def test_garbage(self):
        seeded = random.Random(1)
        boards = [busy_board(number % 4) for number in range(200)]
        process = self.forge(*boards)
        parts = [
            (Head.id.offset, Head.pid.offset),
            (Head.rank.offset, Head.peer_count.offset),
            (Head.forgotten.offset, Head.text.offset + 32),
            (Head.surveys.offset - 32, Head.surveys.offset + 400),
            (PEERS_AT, PEERS_AT + 4 * ctypes.sizeof(Record)),
        ]
        for fd in process.boards:
            for _ in range(seeded.choice([3, 30, 100])):
                start, end = seeded.choice(parts)
                at = seeded.randrange(start, end)
                junk = seeded.choice(
                    [b"\xff" * 8, b"\xff\xff\xff\x7f", seeded.randbytes(40), b"\1"]
                )
                os.pwrite(fd, junk[: end - at], at)
        self.survive(process, status=(0, 1))
        self.assertGreater(len(workers_of(self.report(process))), 150)

    def test_a_board_that_changes_while_it_is_read(self):
        seeded = random.Random(2)
        board = busy_board()
        process = self.forge(board)
        (fd,) = process.boards

        def change():
            os.ftruncate(fd, seeded.randrange(PEERS_AT + 1024))
            board.head.surveys_made += 1
            board.write(fd)

        self.keep_doing(change)
        for _ in range(6):
            self.survive(process)

    def test_processes_that_die_during_the_scan(self):
        steady = self.forge(Board(job="steady"))
        script = 'while :; do "$0" </dev/null >/dev/null; done'
        churn = self.start("sh", "-c", script, ACTOR, env=environment())
        for _ in range(30):
            report = self.report(steady, churn, status=(0, 2))
            self.assertIn("steady", [job["name"] for job in report["jobs"]])

    def test_a_descriptor_that_is_swapped_for_a_fifo_is_not_opened(self):
        fifo = self.folder / "fifo"
        os.mkfifo(fifo)
        handle, board = os.open(fifo, os.O_PATH), os.memfd_create("ferrule-board")
        slot = os.dup(board)
        for fd in [handle, board, slot]:
            self.addCleanup(os.close, fd)
        Board(pid=os.getpid()).write(board)
        writer = self.start("sh", "-c", ': >"$0"', fifo)  # any reader would release it
        self.keep_doing(lambda: [os.dup2(fd, slot, inheritable=False) for fd in (handle, board)])
        for _ in range(40):
            self.assertEqual(len(workers_of(self.report(os.getpid()))), 1)
        self.assertIsNone(writer.poll())
