"""`ferrule top`, into a pipe and on a pseudo-terminal."""

import codecs
import os
import re
import select
import signal
import subprocess
import sys
import termios
import time
import unittest
from pathlib import Path

from boards import Board
from support import (
    ACTOR,
    FERRULE,
    SANITIZED,
    TIME_LIMIT,
    InspectTest,
    environment,
    state_of,
    until,
    width,
)

UP, DOWN, END = "\033[A", "\033OB", "\033[4~"

# Job control needs a parent in the same session. This one puts its child in the foreground.
SHELL = """
import fcntl, os, signal, sys, termios
fcntl.ioctl(1, termios.TIOCSCTTY, 0)
if not (child := os.fork()):
    os.setpgid(0, 0)
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)
    os.tcsetpgrp(1, os.getpid())
    for name in "TTOU", "TSTP", "INT", "HUP", "TERM":
        signal.signal(getattr(signal, "SIG" + name), signal.SIG_DFL)
    print(os.getpid(), file=sys.stderr, flush=True)
    os.execv(sys.argv[1], sys.argv[1:])
print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), file=sys.stderr, flush=True)
signal.pause()
"""


def row_of(lines, *labels) -> dict[str, str]:
    """The cells, by their headings, of the first row that has just these labels."""
    headings = []
    for cells in (re.split(r"  +", line.strip()) for line in lines):
        if "OUT/s" in cells:
            headings = cells
        row = dict(zip(headings, cells, strict=False))
        if tuple(row[name] for name in ("WORKER", "PEER") if name in row) == labels:
            return row
    return {}


class Screen:
    """`ferrule top` on a terminal. Each line of a frame starts by placing the cursor."""

    def __init__(self, test, *arguments, size=(24, 100), stdin=None, **variables):
        self.master, self.slave = os.openpty()
        test.addCleanup(os.close, self.slave)
        test.addCleanup(self.hang_up)
        self.resize(*size)
        self.modes = termios.tcgetattr(self.slave)
        self.output = ""
        self.decoder = codecs.getincrementaldecoder("utf-8")()
        words = [str(getattr(argument, "pid", argument)) for argument in arguments]
        self.shell = test.start(
            *(sys.executable, "-c", SHELL, FERRULE, "top", "-d", "0.1", *words),
            stdin=stdin or self.slave,
            stdout=self.slave,
            stderr=subprocess.PIPE,
            bufsize=0,
            env=environment(**{"TERM": "xterm", "LC_ALL": "C.UTF-8"} | variables),
            start_new_session=True,
        )
        self.pid = int(self.shell.stderr.readline())

    def hang_up(self):
        if self.master is not None:
            os.close(self.master)
        self.master = None

    def resize(self, rows, columns):
        termios.tcsetwinsize(self.slave, (rows, columns))
        self.rows, self.columns = rows, columns

    def read(self) -> str:
        while self.master is not None and select.select([self.master], [], [], 0)[0]:
            self.output += self.decoder.decode(os.read(self.master, 1 << 16))
        return self.output

    def frame(self) -> list[str]:
        """The last that is whole, or none if it is for another height."""
        frames = self.read().rsplit("\033[1H", 2)
        lines = re.split(r"\033\[\d+H", frames[1]) if len(frames) == 3 else []
        return [re.sub(r"\033\[[?\d;]*.", "", line) for line in lines if len(lines) == self.rows]

    def shows(self, pattern) -> list[str]:
        def look():
            lines = self.frame()
            return re.search(pattern, "\n".join(lines), re.MULTILINE) and lines

        return until(look, f"the screen to show {pattern}")

    def press(self, keys):
        os.write(self.master, keys.encode())

    def status(self) -> int:
        until(lambda: (self.read(), select.select([self.shell.stderr], [], [], 0)[0])[1], "an exit")
        return int(self.shell.stderr.readline())

    def is_restored(self) -> bool:
        settings = dict(re.findall(r"\033\[\?(\d+)([hl])", self.read()))
        normal = {"1049": "l", "25": "h", "7": "h"}
        return settings == normal and termios.tcgetattr(self.slave) == self.modes


class Plain(InspectTest):
    def watch(self, *processes):
        pids = [str(process.pid) for process in processes]
        command = (FERRULE, "top", "-d", "0.1", *pids)
        self.top = self.start(*command, stdout=subprocess.PIPE, text=True, env=environment())
        self.top.stdout.readline()

    def updates(self):
        deadline, lines = time.monotonic() + TIME_LIMIT, []
        for line in self.top.stdout:
            self.assertLess(time.monotonic(), deadline)
            if line.startswith("ferrule top"):
                yield lines
                lines = []
            lines.append(line)
        self.fail("it ended")

    def rewrite(self, process, board):
        self.top.stop()
        board.write(process.boards[0])
        self.top.send_signal(signal.SIGCONT)

    def first_with(self, heading, *labels):
        for lines in self.updates():
            if row_of(lines, *labels).get(heading, "0 B") != "0 B":
                return lines

    def test_real_traffic_shows_by_rank_and_by_pair(self):
        sender, receiver = self.actor(0, 2, UCX_TLS="tcp"), self.actor(1, 2, UCX_TLS="tcp")
        receiver.recv(1)
        sender.send(receiver, 1)
        receiver.finish()
        self.watch(sender, receiver)
        receiver.recv(1, 1000)
        sender.send(receiver, 1, 1000)
        lines = self.first_with("OUT/s", "rank 0", "rank 1")
        worker, pair = row_of(lines, "rank 0"), row_of(lines, "rank 0", "rank 1")
        self.assertEqual((worker["PID"], worker["OVER"]), (str(sender.pid), "tcp"))
        self.assertEqual((worker["OUT/s"], worker["IN/s"]), (pair["OUT/s"], "0 B"))
        self.assertEqual(row_of(next(self.updates()), "rank 0")["OUT/s"], "0 B")

    def test_a_rate_is_what_moved_in_the_period_and_never_negative(self):
        board = Board(0, 1)
        counts = board.records[board.peer(sent=(10**6, 10**15), queued=3)].traffic[0]
        process = self.forge(board)
        self.watch(process)
        self.assertEqual(row_of(next(self.updates()), "rank 0")["OUT/s"], "0 B")

        counts[:] = 5, 5
        board.records[0].queued = 4
        self.rewrite(process, board)
        for lines in self.updates():
            self.assertEqual(row_of(lines, "rank 0")["OUT/s"], "0 B")
            if row_of(lines, "rank 0")["QUEUE"] == "4":
                break
        next(self.updates())

        # A period lasts at least 0.1 s, and less than the time limit.
        counts[1] += 90 << 20
        self.rewrite(process, board)
        figure, unit = row_of(self.first_with("OUT/s", "rank 0"), "rank 0")["OUT/s"].split()
        self.assertEqual(unit, "MiB")
        self.assertLessEqual(float(figure), 900)

    def test_what_moved_before_a_peer_was_known_does_not_move_again(self):
        board, other = Board(0, 2), Board(1, 2)
        record = board.records[board.peer(None, "tcp", "connecting", sent=(1, 1 << 30))]
        process = self.forge(board)
        self.watch(process)
        record.id, record.rank, record.queued = other.head.id, 1, 4
        self.rewrite(process, board)
        for lines in self.updates():
            self.assertEqual(row_of(lines, "rank 0", "rank 1"), {})
            if row_of(lines, "rank 0")["QUEUE"] == "4":
                break

    def test_it_outlives_some_processes_and_ends_with_the_last(self):
        first, second = self.actor(0, 2), self.actor(1, 2)
        self.watch(first, second)
        first.end()
        lines = next(lines for lines in self.updates() if not row_of(lines, "rank 0"))
        self.assertTrue(row_of(lines, "rank 1"))
        second.end()
        self.assertIn("The processes have ended.", self.top.communicate(timeout=TIME_LIMIT)[0])
        self.assertEqual(self.top.returncode, 0)

    def test_it_ends_with_a_process_that_nobody_has_waited_for(self):
        actor = self.actor()
        actor.ask("retire")
        until(lambda: state_of(actor.pid) == "Z")
        self.watch(actor)
        self.assertTrue(row_of(next(self.updates()), f"process {actor.pid}"))
        os.kill(actor.pid, signal.SIGKILL)
        self.assertIn("The process has ended.", self.top.communicate(timeout=TIME_LIMIT)[0])

    def test_a_count_gives_that_many_updates_with_no_escapes(self):
        text = self.ferrule("top", "-n", "3", "-d", "0.1s", self.forge(Board(job="\033[2J"))).stdout
        self.assertEqual(text.count("is healthy."), 3)
        self.assertNotIn("\033", text)

    def test_mistakes_are_named(self):
        for *words, complaint in (
            ("-d", "0", "from 0.1 to 3600 seconds, not '0'"),
            ("-d", "nan", "not 'nan'"),
            ("-n", "-1", "a count of 1 or more"),
            ("-n", "'-n' needs a value"),
            ("-x", "unknown option '-x'"),
            ("0", "'0' is not a process id"),
            ("report.json", "'report.json' is not a process id"),
        ):
            self.assertIn(complaint, self.ferrule("top", *words, status=2).stderr)
        self.assertIn("does not exist", self.ferrule("top", 2**30, status=1).stderr)


class Terminal(InspectTest):
    def job(self, count=3, name="job"):
        boards = [Board(rank, count, job=name) for rank in range(count)]
        for rank, board in enumerate(boards):
            board.peer(boards[rank - 1], queued=rank)
        return self.forge(*boards)

    def test_the_verdict_follows_a_real_job(self):
        first, second = self.actor(0, 2), self.actor(1, 2)
        screen = Screen(self, "--patience", "0.5", first, second)
        screen.shows(r"^Job .* is healthy")
        second.stop()
        first.ssend(second, 1)
        lines = screen.shows(r"(?s)is stuck.*^rank 0 .* 1  ")
        self.assertEqual(row_of(lines, "rank 1")["STATE"], "stopped")
        self.assertIn("\033[1;31mJob", screen.output)
        second.send_signal(signal.SIGCONT)
        second.recv(1)
        screen.shows("is healthy")
        self.assertNotIn("\033[2J", screen.output)

    def test_a_worker_that_starts_later_appears(self):
        launcher = self.start(
            *("sh", "-c", f"read go; exec {ACTOR} 0"),
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            env=environment(),
        )
        screen = Screen(self, launcher)
        screen.shows("no Ferrule workers")
        os.write(launcher.stdin.fileno(), b"\n")
        screen.shows(f"^process {launcher.pid} ")

    def test_keys_select_sort_and_switch(self):
        screen = Screen(self, self.job(30))
        self.assertIn("q quit", screen.shows(r"Workers, by rank: 1-\d+ of 30")[-1])
        screen.press(DOWN * 3 + UP + "\r")
        self.assertEqual(row_of(screen.shows("Peers of rank 2,"), "rank 1")["QUEUE"], "2")
        screen.press("\r" + END)
        screen.shows(r"(?s)-30 of 30.*^rank 29 ")
        screen.press("sss")
        screen.shows(r"Workers, by queue.*\n.*\nrank 29 .*\nrank 28 ")
        screen.press("p")
        screen.shows(r"Pairs, by bytes.*\n.*\nrank 0 +rank 29 ")

    def test_it_fits_each_size(self):
        screen = Screen(self, self.job(30, "作業" * 10), self.job(2))
        screen.shows("Job 作業作業")
        for size in (10, 40), (50, 200), (1, 1), (3, 12), (7, 5), (24, 80):
            screen.resize(*size)
            lines = until(screen.frame, f"a frame of {size}")
            self.assertLessEqual(max(map(width, lines)), screen.columns, lines)
        self.assertIn("q quit", lines[-1])

    def test_every_way_out_restores_the_terminal(self):
        job = self.job()
        for key, number in ("q", 0), ("\003", signal.SIGINT), ("", signal.SIGTERM):
            screen = Screen(self, job)
            screen.shows("rank 2")
            self.assertFalse(screen.is_restored())
            screen.press(key) if key else os.kill(screen.pid, number)
            self.assertEqual(screen.status(), -number)
            until(screen.is_restored, "the terminal to be restored")

    def test_it_gives_the_terminal_back_while_it_is_suspended(self):
        screen = Screen(self, self.job())
        for _ in range(2):
            screen.shows("rank 2")
            screen.press("\032")
            until(lambda: screen.is_restored() and state_of(screen.pid) == "T", "it to stop")
            screen.output = ""
            os.kill(screen.pid, signal.SIGCONT)
        screen.shows("rank 2")
        screen.press("q")
        self.assertEqual(screen.status(), 0)

    def test_it_ends_with_its_terminal(self):
        # The hang-up's SIGCONT can cancel the stop that the leak check waits for at exit.
        screen = Screen(self, self.job(), ASAN_OPTIONS="detect_leaks=0")
        screen.shows("rank 2")
        handle = os.pidfd_open(screen.pid)
        self.addCleanup(os.close, handle)
        screen.hang_up()
        self.assertTrue(select.select([handle], [], [], TIME_LIMIT)[0])

    def test_it_sleeps_when_its_input_has_ended(self):
        screen = Screen(self, "-d", "3600", self.job(), stdin=subprocess.DEVNULL)
        until(lambda: "q quit" in screen.read() and state_of(screen.pid) == "S", "it to sleep")
        self.assertEqual(screen.read().count("q quit"), 1)

    def test_a_dumb_terminal_gets_plain_tables(self):
        screen = Screen(self, self.job(), TERM="dumb")
        until(lambda: screen.read().count("is healthy") > 1, "two updates")
        self.assertNotIn("\033", screen.output)

    def test_no_color_is_honoured(self):
        screen = Screen(self, self.job(), NO_COLOR="1")
        screen.shows("is healthy")
        self.assertEqual(set(re.findall(r"\033\[([\d;]*)m", screen.output)), {"", "1", "7"})

    @unittest.skipIf(SANITIZED, "the sanitizer holds on to freed memory, and finds leaks itself")
    def test_it_does_not_grow(self):
        screen = Screen(self, self.job(30))

        def kibibytes_after(frames):
            screen.output = ""
            screen.press("j" * frames)
            until(lambda: screen.read().count("q quit") > frames + 2, "the frames")
            status = Path(f"/proc/{screen.pid}/status").read_text()
            return int(re.search(r"VmHWM:\s*(\d+)", status)[1])

        screen.shows("rank 2")
        before = kibibytes_after(10)
        self.assertLess(kibibytes_after(200), before + 1024)
