"""The built-in method: jobs that form, and each way in which one can fail to."""

import re
import signal
import socket
import struct
import subprocess
import time
from pathlib import Path

from support import FERRULE, RANK, SECONDS, WORK, JobTest, main, wait_until

PORT = 7000
ROOT = f"127.0.0.1:{PORT}"
FIRST_ROW = re.compile(r"\d\.\d{3} ")
NOTE = struct.Struct("<4sHHQqIIQQ")


def run(*command) -> str:
    return subprocess.check_output(command, text=True)


def listening() -> list[str]:
    return [line.split()[3] for line in run("ss", "-Hltn", f"sport = {PORT}").splitlines()]


def calls_heard() -> int:
    """How many connections have brought rank 0 a whole greeting, which it has read."""
    sockets = run("ss", "-HtniO", "state", "established", f"sport = {PORT}").splitlines()
    return sum(s.split()[0] == "0" and f"bytes_received:{NOTE.size} " in s for s in sockets)


class TcpTest(JobTest):
    def rank(self, rank, size, *steps, root=ROOT, program=RANK, environment=None, **settings):
        settings |= {"rank": rank, "size": size, "root": root}
        variables = {f"FERRULE_BOOTSTRAP_{name.upper()}": v for name, v in settings.items()}
        return self.start(
            program, *(steps or ["join", "gather=8"]), **variables, **environment or {}
        )

    def job(self, size, *steps, **options):
        return [self.rank(rank, size, *steps, **options) for rank in range(size)]

    def assert_job(self, processes):
        for rank, process in enumerate(processes):
            self.assert_prints(process, f"rank {rank} of {len(processes)} by tcp")

    def cover(self, path: str, text: str):
        """Replaces a file, in this suite's mount namespace only."""
        file = self.folder / Path(path).name
        file.write_text(text)
        run("mount", "--bind", file, path)
        self.addCleanup(run, "umount", path)

    def name_hosts(self, text: str):
        self.cover("/etc/hosts", f"127.0.0.1 localhost\n::1 localhost\n{text}")
        self.cover("/etc/nsswitch.conf", "hosts: files\n")


class Forming(TcpTest):
    def test_jobs_of_several_sizes(self):
        for size in [1, 2, 5]:
            self.assert_job(self.job(size, *WORK))

    def test_workers_that_use_tcp_too(self):
        self.assert_job(self.job(3, *WORK, environment={"UCX_TLS": "tcp,self"}))

    def test_more_ranks_than_spare_seats(self):
        self.assert_job(self.job(48, "join", "gather=100", "connect", "disconnect"))

    def test_addresses_are_taken_at_their_word(self):
        self.name_hosts("")
        for root in [ROOT, f"[::1]:{PORT}", f"192.0.2.1:{PORT}", f"localhost:{PORT}"]:
            first = self.rank(0, 2, root=root)
            wait_until(listening)
            allowed = [ROOT, f"[::1]:{PORT}"] if "localhost" in root else [root]
            self.assertIn(*listening(), allowed)
            self.assert_job([first, self.rank(1, 2, root=root)])

    def test_a_name_that_means_loopback_to_its_own_host_is_reached_from_elsewhere(self):
        self.name_hosts("127.0.1.1 head\n192.0.2.1 head-v4\n::1 head-v6\n")
        names = ["head", "head-v4", "head-v6"]
        self.assert_job([self.rank(r, 3, root=f"{name}:{PORT}") for r, name in enumerate(names)])

    def test_rank_0_and_its_name_may_come_last(self):
        self.name_hosts("")
        early = self.rank(1, 2, root=f"head:{PORT}")
        time.sleep(0.3)
        with open(self.folder / "hosts", "a") as hosts:
            hosts.write("127.0.0.1 head\n")
        self.assert_job([self.rank(0, 2), early])

    def test_a_rank_that_is_given_the_roots_port_does_not_talk_to_itself(self):
        ports = Path("/proc/sys/net/ipv4/ip_local_port_range")
        usual = ports.read_text()
        self.addCleanup(ports.write_text, usual)
        ports.write_text("7100 7100")
        early = self.rank(1, 2, root="127.0.0.1:7100")
        wait_until(lambda: run("ss", "-Htna", "sport = 7100 and dport = 7100"))
        ports.write_text(usual)
        self.assert_job([self.rank(0, 2, root="127.0.0.1:7100"), early])

    def test_one_job_follows_another_at_the_same_port(self):
        for rank, process in enumerate(self.job(3, *["join", "gather=4", "leave"] * 5)):
            self.assert_prints(process, *[f"rank {rank} of 3 by tcp"] * 5)

    def test_a_launcher_supplies_rank_and_size(self):
        for rank, size in [("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"), ("RANK", "WORLD_SIZE")]:
            places = [{rank: r, size: 2, "FERRULE_BOOTSTRAP_ROOT": ROOT} for r in range(2)]
            self.assert_job([self.start(RANK, "join", "gather=4", **place) for place in places])

    def test_once_joined_a_rank_may_take_longer_than_the_time_limit(self):
        """Rank 0 adopts the last rank's limit. The nap outlasts that, and two seconds of grace."""
        first = [self.rank(0, 3, "join", "barrier"), self.rank(1, 3, "join", "nap=2300", "barrier")]
        wait_until(lambda: calls_heard() == 1)
        self.assert_job([*first, self.rank(2, 3, "join", "barrier", timeout="100ms")])


class Mistakes(TcpTest):
    def test_settings_that_make_no_job(self):
        self.assert_fails(self.rank(2, 2), "a job of 2 has no rank 2")
        self.assert_fails(self.rank(0, 0), "a job of 0 has no rank 0")
        self.assert_fails(self.rank(-1, 2), "invalid value '-1' for FERRULE_BOOTSTRAP_RANK")
        self.assert_fails(self.rank("auto", 2), "needs FERRULE_BOOTSTRAP_RANK")
        self.assert_fails(self.rank(0, "auto"), "needs FERRULE_BOOTSTRAP_SIZE")
        for root in ["", "head", ":1", "head:", "head:0", "head:65536", "::1:7", "[::1]", "[]:7"]:
            self.assert_fails(self.rank(1, 2, root=root), f"[IPV6]:PORT, but it is '{root}'")
        self.assert_fails(self.rank(0, 2, root="192.0.2.9:7000"), "is rank 0 on that host?")

    def test_every_rank_learns_which_are_missing_when_the_first_loses_patience(self):
        patient = [self.rank(rank, 9) for rank in [0, 2]]
        wait_until(lambda: calls_heard() == 1)
        for process in [*patient, self.rank(6, 9, timeout="300ms")]:
            self.assert_fails(process, "ranks 1, 3-5, 7-8 (6 missing of 9)", "Operation timed out")

    def test_rank_0_alone_times_out(self):
        self.assert_fails(self.rank(0, 2, timeout="50ms"), "waiting for rank 1 (1 missing of 2)")

    def test_a_missing_rank_0_is_named_with_the_cause(self):
        self.name_hosts("")
        for root, cause in [(ROOT, "Connection refused"), ("nowhere:1", "Name or service not")]:
            process = self.rank(1, 2, root=root, timeout="100ms")
            self.assert_fails(process, f"timed out waiting for rank 0 at {root}: {cause}")

    def test_a_repeated_rank(self):
        for process in [self.rank(rank, 3) for rank in [0, 1, 1]]:
            self.assert_fails(process, "two processes claim rank 1, at 127.0.0.1 and at 127.0.0.1")

    def test_a_second_rank_0(self):
        first = self.rank(0, 2)
        wait_until(listening)
        self.assert_fails(self.rank(0, 2), "is another process rank 0 too?")
        self.assert_job([first, self.rank(1, 2)])

    def test_sizes_that_differ(self):
        for process in [self.rank(0, 2), self.rank(3, 4)]:
            self.assert_fails(process, "rank 3 at 127.0.0.1 has a job size of 4, but rank 0 has 2")

    def test_calls_that_differ(self):
        for step, call in [("gather=9", "an all-gather of 9 bytes"), ("barrier", "a barrier")]:
            steps = ["gather=8", "gather=8", step]
            for process in [self.rank(r, 3, "join", s) for r, s in enumerate(steps)]:
                self.assert_fails(process, f"rank 2 is in {call}, but rank 0 is in an all-gather")

    def test_if_one_rank_cannot_connect_none_is_left_waiting(self):
        steps = ["connect=tcp,self", "connect=shm,self"]
        for process in [self.rank(r, 2, "join", s, "gather=4") for r, s in enumerate(steps)]:
            self.assert_fails(process, "connect: ")
            self.assertNotIn("gather: ", process.output)


class Strangers(TcpTest):
    def call(self, data=b"") -> socket.socket:
        stranger = socket.create_connection(("127.0.0.1", PORT), SECONDS)
        self.addCleanup(stranger.close)
        stranger.sendall(data)
        return stranger

    def test_stray_callers_do_not_disturb_the_job(self):
        first = self.rank(0, 2, job="ours")
        wait_until(listening)
        self.call().close()
        self.call(b"FRRB")
        self.assertEqual(self.call(b"GET / HTTP/1.0\r\n\r\n").recv(1), b"")
        later = self.call(NOTE.pack(b"FRRB", 9, 2, 0, 0, 1, 2, 0, 0))
        self.assertIn(b"has bootstrap version 9, not 1", later.recv(1000))
        silent = [self.call() for _ in range(100)]
        self.assertEqual(silent[0].recv(1), b"")
        self.assert_fails(self.rank(1, 2, job="theirs"), "has another FERRULE_BOOTSTRAP_JOB")

        self.assert_prints(self.rank(1, 2, job="ours"), "rank 1 of 2 by tcp")
        self.assert_ends(first, 0, "from 127.0.0.1 that is not a Ferrule rank", "turned away")

    def test_another_service_at_the_port(self):
        with socket.create_server(("127.0.0.1", PORT)) as server:
            server.settimeout(SECONDS)
            process = self.rank(1, 2)
            with server.accept()[0] as connection:
                connection.sendall(b"220 Something else is ready\r\n" * 3)
                self.assert_fails(process, f"what answers at {ROOT} is not rank 0")
            self.assert_fails(
                self.rank(1, 2, timeout="200ms"), "took the call, but does not answer"
            )


class Deaths(TcpTest):
    def test_while_the_job_forms(self):
        for victim in [0, 1]:
            processes = [self.rank(rank, 4) for rank in range(3)]
            wait_until(lambda: calls_heard() == 2)
            processes.pop(victim).kill()
            for process in processes:
                self.assert_fails(process, f"rank {victim} has died or left the job")

    def test_later_and_then_every_call_fails(self):
        usual = ["join", "connect", "barrier", "gather=4", "disconnect"]
        for victim, ending in [(0, ["die"]), (2, ["die"]), (1, []), (2, ["fork=600", "die"])]:
            steps = [usual[:2] + ending if rank == victim else usual for rank in range(3)]
            processes = [self.rank(rank, 3, *steps[rank]) for rank in range(3)]
            self.assertEqual(processes.pop(victim).wait(), -signal.SIGKILL if ending else 0)
            for process in processes:
                failures = [
                    f"{step}: Connection reset" for step in ["barrier", "gather", "disconnect"]
                ]
                self.assert_fails(process, f"rank {victim} has died or left the job", *failures)

    def test_a_forked_child_leaves_the_job_alone(self):
        for process in self.job(2, "join", "fork", "gather=4"):
            self.assert_ends(process, 0, "cannot be used after fork()")

    def test_a_host_that_falls_silent(self):
        keepalive = {"UCX_KEEPALIVE_INTERVAL": "1s"}
        waiting = self.rank(0, 2, "join", "barrier", environment=keepalive)
        silent = self.rank(1, 2, "join", "nap=100000")
        # Keepalive starts only once rank 0's reply has been acknowledged.
        wait_until(lambda: all("by tcp" in process.output for process in [waiting, silent]))
        self.addCleanup(run, "ip", "link", "set", "lo", "up")
        run("ip", "link", "set", "lo", "down")
        self.assert_fails(waiting, "lost touch with rank 1")

    def test_the_benchmark_notices(self):
        for waiting in ["poll", "sleep"]:
            options = ["perf", "-t", "tag_lat", "-n", "1000000000", "-w", "1", "-E", waiting]
            client, server = self.job(2, *options, program=FERRULE)
            wait_until(lambda client=client: FIRST_ROW.search(client.output))
            server.kill()
            self.assert_fails(client, "ferrule perf: ")


if __name__ == "__main__":
    main()
