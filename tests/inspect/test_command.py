"""What `ferrule inspect` finds, how it groups it, and how it prints it."""

import json
import os
import re
from pathlib import Path

from boards import Board, ago
from support import (
    ACTOR,
    PID_NAMESPACE,
    InspectTest,
    environment,
    state_of,
    until,
    width,
    workers_of,
)


def labels_of(report) -> list[list[str]]:
    return sorted([worker["label"] for worker in job["workers"]] for job in report["jobs"])


def moved(worker, way) -> tuple[int, int]:
    ways = [peer[way] for peer in worker["peers"] if way in peer]
    return sum(way["count"] for way in ways), sum(way["bytes"] for way in ways)


def link(a: Board, b: Board, **members):
    a.peer(b, **members)
    b.peer(a, **members)


class CommandLine(InspectTest):
    def test_mistakes_are_named(self):
        for arguments, message in [
            (["--fly"], "unknown option '--fly'"),
            (["-Q"], "unknown option '-Q'"),
            (["--html"], "'--html' needs a value"),
            (["--json", "--prometheus"], "cannot be combined"),
            (["--patience", "soon"], "not 'soon'"),
            (["--patience", "-1"], "not '-1'"),
            (["--patience", "nan"], "not 'nan'"),
            (["0"], "Process 0 does not exist"),
            (["99999999999999999999"], "does not exist"),
            (["missing.json"], "missing.json"),
        ]:
            with self.subTest(arguments):
                result = self.ferrule("inspect", *arguments, status=2)
                self.assertIn(message, result.stderr)
                self.assertEqual(result.stdout, "")

    def test_a_page_that_cannot_be_written(self):
        result = self.ferrule("inspect", "--html", "no/page.html", self.forge(Board()), status=2)
        self.assertIn("cannot write no/page.html: No such file", result.stderr)

    def test_a_process_with_no_worker_does_not_hide_the_rest(self):
        plain, forged = self.start("sleep", "600"), self.forge(Board(0, 1))
        result = self.ferrule("inspect", plain, forged, status=2)
        self.assertIn(f"Process {plain.pid} has no Ferrule worker", result.stderr)
        self.assertIn("rank 0", result.stdout)

    def test_an_empty_host(self):
        self.need(*PID_NAMESPACE)
        self.assertIn("None of your processes", self.inspect(prefix=PID_NAMESPACE, status=0))
        self.assertEqual(self.report(prefix=PID_NAMESPACE, status=0)["jobs"], [])
        for line in self.inspect("--prometheus", prefix=PID_NAMESPACE, status=0).splitlines():
            self.assertRegex(line, r"^#| 0$")


class RealWorkers(InspectTest):
    def exchange(self, transport):
        a, b = (self.actor(rank, 2, UCX_TLS=transport) for rank in range(2))
        b.recv(1, count=1000)
        b.recv(2, length=1 << 20)
        a.recv(3, length=100, count=3)
        a.send(b, 1, count=1000)
        a.send(b, 2, length=1 << 20)
        b.send(a, 3, length=100, count=3)
        a.attach(b)
        a.put(b, 4096)
        a.get(b, 512)
        a.flush(b)
        a.finish()
        b.finish()
        return a, b

    def check_counts(self, first, second):
        self.assertEqual(moved(first, "sent"), (1001, 8000 + (1 << 20)))
        self.assertEqual(moved(second, "received"), (1001, 8000 + (1 << 20)))
        self.assertEqual(moved(second, "sent"), (3, 300))
        self.assertEqual(moved(first, "received"), (3, 300))
        self.assertEqual((moved(first, "put"), moved(first, "got")), ((1, 4096), (1, 512)))

    def test_counts_are_exact(self):
        for transport, name in [("sm", "shm"), ("tcp", "tcp")]:
            with self.subTest(name):
                a, b = self.exchange(transport)
                report = self.report(a, b, status=0)
                self.assertEqual(labels_of(report), [["rank 0", "rank 1"]])
                first, second = workers_of(report)
                self.check_counts(first, second)
                (peer,) = first["peers"]
                self.assertEqual((peer["id"], peer["transport"]), (second["id"], name))
                self.assertEqual((first["pid"], second["pid"]), (a.pid, b.pid))
                self.assertRegex(self.inspect(a, b), rf"rank 1 +1\.0k +1\.0 MiB +3 +300 B +{name}")

    def test_stopped_and_computing_processes_show_their_counts(self):
        a, b = self.exchange("sm")
        a.mode("poll")
        b.mode("poll")
        b.mode("compute")
        a.mode("idle")
        a.stop()

        def when_away():
            workers = workers_of(self.report(a, b))
            away = all(worker["away_seconds"] > 1.1 for worker in workers)
            return away and workers[1]["state"] == "running" and workers

        first, second = until(when_away)
        self.check_counts(first, second)
        self.assertEqual(first["state"], "stopped")
        self.assertRegex(self.inspect(a, b), r"rank 0 .* stopped, away for \d")

    def test_waiting_operations_are_listed(self):
        a, b = self.actor(0, 2), self.actor(1, 2)
        a.recv(0x43)
        a.ssend(b, 0x42, length=16)
        lines = [
            r"pending receive, tag 0x43, 8 B, for \d",
            r"unmatched send to rank 1, tag 0x42, 16 B, for \d",
            r"unreceived message from rank 0, tag 0x42, 16 B, for \d",
            r"0 queued, 1 outstanding, the oldest for \d",
        ]
        until(lambda: all(re.search(line, self.inspect(a, b)) for line in lines))

    def test_a_launcher_stands_for_its_descendants(self):
        actor = self.actor(options={"prefix": ["sh", "-c", 'sh -c \'"$@"; :\' - "$@"; :', "-"]})
        (worker,) = workers_of(self.report(actor))
        self.assertNotEqual(worker["pid"], actor.pid)
        self.assertEqual(worker["program"], ACTOR.name)

    def test_a_process_has_one_label_for_each_worker(self):
        actor = self.actor(3, 4)
        (first,) = workers_of(self.report(actor))
        actor.ask("worker")
        actor.ask("fork")
        report = self.report(actor, actor)
        self.assertEqual(labels_of(report), [["rank 3", "rank 3 (worker 2)"]])
        self.assertEqual(workers_of(report)[0]["id"], first["id"])

    def test_the_main_thread_may_exit(self):
        actor = self.actor()
        actor.ask("retire")
        until(lambda: state_of(actor.pid) == "Z")
        (thread,) = set(os.listdir(f"/proc/{actor.pid}/task")) - {str(actor.pid)}
        for name in [actor, thread]:
            (worker,) = workers_of(self.report(name))
            self.assertEqual(worker["pid"], actor.pid)
            self.assertNotEqual(worker["state"], "exited")

    def test_a_container_has_its_own_ids_and_clock(self):
        container = [*PID_NAMESPACE, "--time", "--monotonic", "1000000"]
        self.need(*container)
        actor = self.actor(options={"prefix": container})
        (child,) = Path(f"/proc/{actor.pid}/task/{actor.pid}/children").read_text().split()
        (worker,) = until(
            lambda: [w for w in workers_of(self.report(actor)) if w["age_seconds"] > 0]
        )
        self.assertEqual(worker["pid"], int(child))
        self.assertLess(worker["age_seconds"], 1000)

    def test_the_command_may_have_its_own_clock(self):
        shifted = ["unshare", "--fork", "--time", "--monotonic", "1000000"]
        self.need(*shifted)
        (worker,) = workers_of(self.report(self.actor(), prefix=shifted))
        self.assertLess(worker["age_seconds"], 1000)

    def test_all_of_a_hosts_processes_are_found(self):
        self.need(*PID_NAMESPACE)
        script = """
            mkfifo input ready
            for rank in 0 1; do
                PMI_RANK=$rank PMI_SIZE=2 "$0" 0<>input >ready &
                read -r line <ready
            done
            "$@"
        """
        report = self.report(prefix=[*PID_NAMESPACE, "sh", "-c", script, ACTOR])
        self.assertEqual(labels_of(report), [["rank 0", "rank 1"]])


class Grouping(InspectTest):
    def on_hosts(self, *boards, hosts=None):
        """Joins reports in which each board is on a host of its own, unless `hosts` differs."""
        files = []
        for number, board in enumerate(boards):
            report = self.report(self.forge(board))
            (worker,) = workers_of(report)
            host = f"node{hosts[number] if hosts else number}"
            worker.update(host=host, boot=host, launcher_pid=1 << 30 | number)
            files.append(self.folder / f"{number}.json")
            files[-1].write_text(json.dumps(report))
        return self.report(*files)

    def test_named_jobs_stay_apart_even_if_they_talk(self):
        boards = [Board(rank, 2, job=job) for job in "ab" for rank in range(2)]
        link(boards[0], boards[3])
        processes = [self.forge(board) for board in boards]
        report = self.report(*processes)
        self.assertEqual([job["name"] for job in report["jobs"]], ["a", "b"])
        self.assertEqual(labels_of(report), [["rank 0", "rank 1"]] * 2)
        self.assertIn("rank 1 of job b", self.inspect(*processes))

    def test_workers_with_no_launcher_are_joined_by_their_links(self):
        boards = [Board() for _ in range(4)]
        link(boards[0], boards[1])
        boards[2].peer(boards[1])
        processes = [self.forge(board) for board in boards]
        names = [f"process {process.pid}" for process in processes]
        found = [set(labels) for labels in labels_of(self.report(*processes))]
        self.assertCountEqual(found, [set(names[:3]), {names[3]}])

    def test_each_of_mpichs_launchers_has_a_job(self):
        proxy = self.folder / "hydra_pmi_proxy"
        proxy.symlink_to("/bin/sh")
        script = """
            mkfifo ready$$
            exec 3<&0
            for rank in 0 1; do
                PMI_RANK=$rank PMI_SIZE=2 sh -c '"$0"; :' "$0" <&3 >ready$$ &
                read -r line <ready$$
            done
            echo ready
            wait
        """
        options = {"stdin": -1, "stdout": -1, "cwd": self.folder, "env": environment()}
        launchers = [self.start(proxy, "-c", script, ACTOR, **options) for _ in range(2)]
        for launcher in launchers:
            self.assertEqual(launcher.stdout.readline(), b"ready\n")
        self.assertEqual(labels_of(self.report(*launchers)), [["rank 0", "rank 1"]] * 2)

    def test_a_ranks_child_has_its_own_label(self):
        child, parent = self.forge(Board(0, 1, created_at=ago(-60))), self.forge(Board(0, 1))
        (labels,) = labels_of(self.report(parent, child))
        self.assertCountEqual(labels, ["rank 0", f"rank 0, process {child.pid}"])

    def test_parts_of_a_nameless_job_are_joined_only_if_nothing_else_fits(self):
        whole = self.on_hosts(Board(0, 3), Board(2, 3), Board(1, 2))
        self.assertEqual(labels_of(whole), [["rank 0", "rank 2"], ["rank 1"]])
        ambiguous = self.on_hosts(Board(0, 2), Board(1, 2), Board(1, 2))
        self.assertEqual(len({job["name"] for job in ambiguous["jobs"]}), 3)
        self.assertEqual(len(self.on_hosts(Board(0, 2), Board(1, 2), hosts=[0, 0])["jobs"]), 2)

    def test_nameless_jobs_that_talk_keep_their_own_ranks(self):
        a, b = Board(0, 1), Board(0, 1)
        link(a, b)
        self.assertEqual(labels_of(self.on_hosts(a, b)), [["rank 0"], ["rank 0"]])

    def test_the_later_reading_of_a_worker_counts(self):
        board = Board()
        process = self.forge(board)
        earlier = self.report(process)
        (self.folder / "earlier.json").write_text(json.dumps(earlier))
        board.peer(sent=(1, 8))
        board.write(process.boards[0])
        age = workers_of(earlier)[0]["age_seconds"]
        until(lambda: workers_of(self.report(process))[0]["age_seconds"] > age + 0.01)
        (self.folder / "later.json").write_text(self.inspect("--json", process))
        for files in [("earlier.json", "later.json"), ("later.json", "earlier.json")]:
            (worker,) = workers_of(self.report(*files))
            self.assertEqual(moved(worker, "sent"), (1, 8))

    def test_channels_to_one_peer_are_merged(self):
        board, other, dead = Board(), Board(), Board()
        board.peer(other, "tcp", "closed", ["eth0"], sent=(1, 10), ended_at=ago(1), errors=1)
        board.peer(other, "tcp", "left", ended_at=ago(1), cause="it was a spare")
        index = board.peer(other, "tcp", "open", ["eth1", "eth0"], sent=(2, 20), resumes=2)
        board.operation("flush", peer=index)
        board.peer(dead, state="closed", ended_at=ago(2))
        board.peer(dead, state="lost", ended_at=ago(1), cause="it died")
        board.peer(state="connecting")
        board.peer(state="connecting")
        (worker,) = workers_of(self.report(self.forge(board)))
        states = [(peer["state"], peer.get("cause")) for peer in worker["peers"]]
        self.assertCountEqual(
            states, [("open", None), ("lost", "it died"), *[("connecting", None)] * 2]
        )
        peer = worker["peers"][worker["operations"][0]["peer"]]
        self.assertEqual(peer["sent"], {"count": 3, "bytes": 30})
        self.assertEqual((peer["devices"], peer["errors"], peer["resumes"]), ("eth1,eth0", 1, 2))


class Printing(InspectTest):
    def test_a_large_job_shows_what_matters(self):
        boards = [Board(rank, 40, job="large") for rank in range(40)]
        for board in boards:
            for other in boards:
                busy = (board, other) == (boards[33], boards[21])
                board.peer(other, sent=(5, 5 << 30) if busy else (1, 8))
        boards[33].records[37].resumes = 4
        process = self.forge(*boards)

        text = self.inspect(process)
        self.assertRegex(text, r"^Job large \(forged, 40 ranks on ")
        self.assertRegex(text, r"(?s)\n  rank 33 .*\n    rank 21 +5 +5\.0 GiB.*rank 37 .*4 resumes")
        for words in ["and 33 more peers", "and 32 more workers", "--all"]:
            self.assertIn(words, text)
        self.assertLess(text.count("\n"), 100)

        everything = self.inspect("--all", process)
        self.assertEqual(len(re.findall(r"(?m)^    rank \d+ ", everything)), 40 * 40)
        self.assertNotIn("more", everything)

    def test_long_text_fits_the_terminal(self):
        board = Board(job="j" * 63, program="é" * 15)
        cause = "the connection was reset, " * 9
        board.peer(None, "tcp", "lost", ["d" * 40] * 2, address="a" * 70, errors=1, cause=cause)
        text = self.inspect(self.forge(board))
        self.assertLessEqual(max(map(len, text.splitlines())), 100)
        self.assertIn(cause.strip(), " ".join(text.split()))

    def test_wide_characters_take_two_columns(self):
        board, cause = Board(job="作業" * 10, program="模型" * 5), "x" + "断" * 80
        board.peer(None, "tcp", "lost", address="計算機", errors=1, cause=cause, sent=(1, 8))
        text = self.inspect(self.forge(board))
        self.assertLessEqual(max(map(width, text.splitlines())), 100)
        self.assertIn(cause, "".join(text.split()))
        worker, peer = re.findall(r"(?m)^.* 8 B", text)
        self.assertEqual(width(peer), width(worker))

    def test_lost_output_is_not_taken_for_a_verdict(self):
        prefix = ["sh", "-c", '"$@" >/dev/full', "-"]
        result = self.ferrule("inspect", self.forge(Board()), prefix=prefix, status=2)
        self.assertIn("cannot write", result.stderr)
