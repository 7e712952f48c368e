"""`ferrule perf --check` from the outside, on a sound library and on a sabotaged one."""

import argparse
import os
import platform
import re
import signal
import subprocess
import sys
import tempfile
import unittest
from dataclasses import dataclass
from pathlib import Path

parser = argparse.ArgumentParser()
parser.add_argument("--command", required=True)
parser.add_argument("--saboteur", required=True)
parser.add_argument("--driver", type=Path, required=True, help="the stand-in for CUDA's")
parser.add_argument("--cases", nargs="*", default=[])
parser.add_argument("--isolated", action="store_true")
ARGS = parser.parse_args()

TESTS = Path(__file__).resolve().parents[1]
ENV = {k: v for k, v in os.environ.items() if not k.startswith(("UCX_", "FERRULE_", "FI_"))}
ENV["CUDA_VISIBLE_DEVICES"] = ""
HAS_GPU = os.access("/dev/nvidia-uvm", os.R_OK | os.W_OK)
WITH_GPU = {"CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", "0")}
if not HAS_GPU:
    folders = [str(ARGS.driver.parent), ENV.get("LD_LIBRARY_PATH")]
    WITH_GPU["LD_LIBRARY_PATH"] = ":".join(filter(None, folders))
FABRIC = {"UCX_TLS": "ofi", "FI_PROVIDER": "tcp"}

MESSAGES = [
    "tags, short",
    "tags, rendezvous",
    "active messages, short",
    "active messages, rendezvous",
    "stream",
]
PUTS = ["put, short", "put, long", "put, window of 64, mapped"]
GETS = ["get, short", "get, long", "get, window of 64, mapped"]
ATOMICS = ["atomics, 32 bits", "atomics, 64 bits"]
PROMISES = ["fence", "stale key", "idle target"]
OPERATIONS = MESSAGES + PUTS + GETS + ATOMICS + PROMISES

ON_HOST = ["host -> host"]
ONE_GPU = [*ON_HOST, "host -> cuda", "host <- cuda", "host -> managed", "host <- managed"]
TWO_GPUS = [*ONE_GPU, "cuda -> cuda", "cuda -> managed", "cuda <- managed", "managed -> managed"]

ROW = re.compile(
    r"^(\w+) +(?:(\w+ +(?:->|<-) \w+) +(.*?) +)?(ok|FAILED|skipped)\b *(.*)((?:\n .*)*)", re.M
)


@dataclass
class Row:
    transport: str
    memories: str
    operation: str
    verdict: str
    result: str
    notes: str


def rows_of(output):
    return [Row(*(" ".join(field.split()) for field in row)) for row in ROW.findall(output)]


def sabotage(faults):
    loading = {"LD_PRELOAD": ARGS.saboteur, "ASAN_OPTIONS": "verify_asan_link_order=0"}
    return loading | {"SABOTAGE": faults}


class Case(unittest.TestCase):
    maxDiff = None

    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def start(self, options, env, host=None):
        enter = ["nsenter", f"--net=/run/netns/{host}"] if host else []
        process = subprocess.Popen(
            [*enter, ARGS.command, "perf", *options.split()],
            env=ENV | env,
            cwd=self.folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self.addCleanup(process.__exit__, None, None, None)
        self.addCleanup(process.kill)
        return process

    def finish(self, process, status=0):
        output, _ = process.communicate(timeout=400)
        self.assertEqual(process.returncode, status, output)
        for line in output.splitlines():
            self.assertRegex(line, r"^[ -~]{0,100}$")
        return output

    def pair(self, env, status=0, options="--limit 60"):
        return self.finish(self.start(f"--check --pair {options}", env), status)

    def start_two_hosts(self, at_client, at_server, limit=60, server_options="--check"):
        server = self.start(f"{server_options} --bind 192.0.2.12 -p 0", at_server, "far2")
        port = int(server.stdout.readline().split()[-1])
        client = self.start(f"--check 192.0.2.12 -p {port} --limit {limit}", at_client, "far1")
        return client, server

    def two_hosts(self, at_client, at_server, status=0, **options):
        client, server = self.start_two_hosts(at_client, at_server, **options)
        output = self.finish(client, status)
        self.assertEqual(rows_of(self.finish(server, status)), rows_of(output))
        return output

    def assert_covers(self, output, transports, pairings):
        """Every path has exactly one row, and so have the default and each other transport."""
        expected = [("default", *ON_HOST, "connection")]
        for transport in "shm", "fabric", "tcp":
            if transport in transports:
                expected += [(transport, *ON_HOST, "connection")]
                expected += [(transport, p, o) for p in pairings for o in OPERATIONS]
            else:
                expected += [(transport, "", "")]
        rows = rows_of(output)
        self.assertCountEqual([(r.transport, r.memories, r.operation) for r in rows], expected)
        counts = [sum(r.verdict == v for r in rows) for v in ["ok", "FAILED", "skipped"]]
        self.assertIn("\n{} passed, {} failed and {} skipped in ".format(*counts), output)

    def row(self, output, transport, operation=""):
        return next(
            r for r in rows_of(output) if (r.transport, r.operation) == (transport, operation)
        )


class Report(Case):
    def test_shared_memory_and_tcp(self):
        output = self.pair({"UCX_TLS": "^ofi"})
        self.assert_covers(output, ["shm", "tcp"], ON_HOST)
        self.assertEqual(self.row(output, "default", "connection").result, "posix")
        self.assertEqual(self.row(output, "fabric").notes, "both ends: left out by UCX_TLS")
        self.assertEqual(self.row(output, "tcp", "idle target").result, "put waits, get waits")
        for row in rows_of(output):
            if row.operation in MESSAGES + PUTS + GETS + ATOMICS:
                self.assertRegex(row.result, r"^[\d.]+ (us|MB/s)$")
            if row.verdict == "ok":
                self.assertEqual(row.notes, "")

    def test_an_idle_target_is_reached_by_cross_process_copies_alone(self):
        output = self.pair({"UCX_TLS": "posix"})
        self.assertEqual(self.row(output, "shm", "idle target").result, "put waits, get waits")
        scope = Path("/proc/sys/kernel/yama/ptrace_scope")
        if not scope.exists() or scope.read_text().strip() == "0":
            result = self.row(self.pair({"UCX_TLS": "sm"}), "shm", "idle target").result
            self.assertEqual(result, "put finishes, get finishes")

    def test_each_end_has_a_header_without_secrets(self):
        (self.folder / "ucx.conf").write_text("UCX_RNDV_THRESH=77K\nFERRULE_BOOTSTRAP_JOB=hush\n")
        hidden = ["FI_CXI_AUTH_KEY", "FI_PSM2_UUID", "FI_deploy_token"]
        env = dict.fromkeys([*hidden, "UNRELATED"], "hush")
        env |= {"FI_PROXY": "https://me:hush@proxy", "FI_ODD": "\x1b[2J\u00e9" + "x" * 300}
        output = self.pair(env | {"UCX_TLS": "tcp"})
        self.assertNotRegex(output, "hush|UNRELATED")
        version = subprocess.check_output([ARGS.command, "--version"], text=True).split()[1]
        locked = subprocess.check_output(["bash", "-c", "ulimit -l"], text=True).strip()
        for line in [
            f"Ferrule: {version}",
            f"System: Linux {platform.release()}, {platform.machine()}",
            f"ulimit -l: {locked}",
            "Setting: UCX_TLS=tcp",
            "Setting: UCX_RNDV_THRESH=77K, from a file",
            *(f"Setting: {name}=(hidden)" for name in hidden),
            "CUDA: none:",
            "Device: tcp lo usable: 127.0.0.1",
            "Device: posix memory unusable: left out by UCX_TLS",
        ]:
            self.assertEqual(" ".join(output.split()).count(line), 2, f"{line}\n{output}")

    def test_a_bad_setting_is_named(self):
        self.assertIn("UCX_RNDV_THRESH", self.pair({"UCX_RNDV_THRESH": "soon"}, status=1))

    def test_mistakes(self):
        for options, cause in [
            ("--check -l", "two ends"),
            ("--check --pair -t tag_bw", "its own tests"),
            ("--check --pair -m cuda", "its own tests"),
            ("--check --pair --limit 0", "--limit takes seconds"),
            ("--pair -t tag_bw --limit 5", "needs --check"),
        ]:
            self.assertIn(cause, self.finish(self.start(options, {}), 2))

    def test_under_a_launcher_it_says_what_to_do_instead(self):
        job = {"FERRULE_BOOTSTRAP_SIZE": "2", "FERRULE_BOOTSTRAP_ROOT": "127.0.0.1:13338"}
        ranks = [self.start("--check", job | {"FERRULE_BOOTSTRAP_RANK": rank}) for rank in "01"]
        for rank in ranks:
            self.assertIn("start a server and a client", self.finish(rank, 2))


class TwoHosts(Case):
    def test_shared_memory_is_skipped_and_any_server_will_do(self):
        env = {"UCX_TLS": "^ofi"}
        output = self.two_hosts(env, env, server_options="")
        self.assert_covers(output, ["tcp"], ON_HOST)
        self.assertIn("cannot share memory", self.row(output, "shm").notes)
        self.assertRegex(output, r"(?s)The client.*192\.0\.2\.11.*The server.*192\.0\.2\.12")

    def test_ends_with_nothing_in_common_fail(self):
        output = self.two_hosts({"UCX_TLS": "sm"}, {"UCX_TLS": "tcp"}, status=1)
        self.assert_covers(output, [], ON_HOST)
        self.assertEqual(self.row(output, "default", "connection").verdict, "FAILED")
        self.assertEqual(self.row(output, "shm").notes, "server: left out by UCX_TLS")
        self.assertEqual(self.row(output, "tcp").notes, "client: left out by UCX_TLS")

    def lose_server(self, how, limit):
        """The client's stream hangs, which holds the check still until the signal has been sent."""
        client, server = self.start_two_hosts(sabotage("hang"), {}, limit)
        next(line for line in client.stdout if "active messages, rendezvous" in line)
        server.send_signal(how)
        output = self.finish(client, 1)
        last = rows_of(output)[-1]
        self.assertEqual(last.verdict, "FAILED")
        self.assertIn("server: has gone away, or has stopped answering", last.notes)
        self.assertIn("the rest could not run", output)

    def test_a_killed_server(self):
        self.lose_server(signal.SIGKILL, limit=3600)

    def test_a_silent_server(self):
        self.lose_server(signal.SIGSTOP, limit=4)


class Faults(Case):
    def assert_caught(self, faults, complaints, tls="tcp", options="--limit 60"):
        """Exactly these operations fail, each for its reason, and all the others still run."""
        output = self.pair(sabotage(faults) | {"UCX_TLS": tls}, 1, options)
        self.assert_covers(output, [{"sm": "shm"}.get(tls, tls)], ON_HOST)
        failed = {row.operation: row.notes for row in rows_of(output) if row.verdict == "FAILED"}
        self.assertCountEqual(failed, complaints, output)
        for operation, complaint in complaints.items():
            self.assertRegex(failed[operation], complaint)

    def test_one_wrong_bit(self):
        complaints = dict.fromkeys(MESSAGES + PUTS + PROMISES, "is corrupt: byte")
        for tls in "sm", "tcp":
            self.assert_caught(
                "corrupt", complaints | dict.fromkeys(ATOMICS, "the counter is"), tls
            )

    def test_a_get_that_is_one_byte_short(self):
        operations = [*GETS, "stale key", "idle target"]
        self.assert_caught("truncate", dict.fromkeys(operations, "client: .*is corrupt: byte"))

    def test_a_put_that_a_later_one_overtakes(self):
        self.assert_caught("overtake", {"fence": "server: .*is corrupt: byte 0 "})

    def test_a_key_that_outlives_its_memory(self):
        self.assert_caught("keep-keys", {"stale key": "put succeeded after .* unmapped"})

    def test_a_crash_and_a_hang(self):
        """Every sound row must meet the same limit, however busy the machine is."""
        complaints = {
            "active messages, rendezvous": f"client: ended by signal {signal.SIGABRT.value} ",
            "stream": "not finished after 12 s",
        }
        self.assert_caught("crash,hang", complaints, options="--limit 12")

    def test_traffic_on_another_transport(self):
        output = self.pair(sabotage("fall-back"), 1)
        self.assertIn("went over tcp instead", self.row(output, "shm", "connection").notes)

    def test_a_crash_while_listing_the_devices(self):
        output = self.pair(sabotage("no-survey"), 1)
        self.assertEqual(output.count("FAILED to look at the devices: ended by signal"), 2, output)
        self.assertEqual(self.row(output, "tcp", "idle target").verdict, "ok")


class Cuda(Case):
    def test_every_pairing_of_memory(self):
        output = self.pair(WITH_GPU | {"UCX_TLS": "^ofi"})
        self.assert_covers(output, ["shm", "tcp"], TWO_GPUS)
        self.assertNotIn("CUDA:      none", output)

    def test_a_device_at_one_end(self):
        tcp = {"UCX_TLS": "tcp,cuda"}
        self.assert_covers(self.two_hosts(tcp, tcp | WITH_GPU), ["tcp"], ONE_GPU)
        mirrored = [*ON_HOST, "cuda -> host", "cuda <- host", "managed -> host", "managed <- host"]
        self.assert_covers(self.two_hosts(tcp | WITH_GPU, tcp), ["tcp"], mirrored)

    def test_buffers_really_are_on_the_device(self):
        output = self.pair(WITH_GPU | {"UCX_TLS": "tcp", "FERRULE_MODULE_DIR": str(self.folder)}, 1)
        for row in rows_of(output):
            if "cuda" in row.memories:
                self.assertEqual(row.verdict, "FAILED", row)
        self.assertEqual(self.row(output, "tcp", "stream").verdict, "ok")
        self.assertIn("is CUDA device memory", " ".join(output.split()))


class Fabric(Case):
    def test_between_two_hosts(self):
        output = self.two_hosts(FABRIC, FABRIC)
        self.assert_covers(output, ["fabric"], ON_HOST)
        self.assertEqual(self.row(output, "default", "connection").result, "ofi")

    def test_device_memory_under_the_rules_of_hardware(self):
        strict = FABRIC | {"FERRULE_OFI_STRICT": "y"}
        self.assert_covers(self.two_hosts(strict, strict | WITH_GPU), ["fabric"], ONE_GPU)


if __name__ == "__main__":
    if ARGS.isolated:
        unittest.main(argv=["test_check", *ARGS.cases])
    hosts = [TESTS / "harness/isolate.sh", TESTS / "clients/four-hosts.sh"]
    if subprocess.run([*hosts, "true"]).returncode != 0:
        print("Skipped: these tests need network namespaces")
        sys.exit(77)
    os.execv(hosts[0], [*hosts, sys.executable, "-B", *sys.argv, "--isolated"])
