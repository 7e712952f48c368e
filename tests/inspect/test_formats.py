"""`ferrule inspect --json` and `--prometheus`."""

import json
import re
import subprocess
import sys
import time
from datetime import datetime

from boards import STATES, TRANSPORTS, Board
from samples import AWKWARD_SHOWN, eventful_job
from support import HERE, InspectTest

MANUAL = (HERE.parents[1] / "docs/inspect-formats.md").read_text()

PARSE_METRICS = """
import json, sys
from prometheus_client.parser import text_string_to_metric_families as parse
families = parse(sys.stdin.buffer.read().decode())
print(json.dumps([(f.name, f.type, f.documentation, [s[:3] for s in f.samples]) for f in families]))
"""


def names_in(value) -> set[str]:
    if isinstance(value, dict):
        return set(value).union(*map(names_in, value.values()))
    return set().union(*map(names_in, value)) if isinstance(value, list) else set()


class Json(InspectTest):
    def test_real_traffic(self):
        sender, receiver = self.actor(0, 2), self.actor(1, 2)
        receiver.recv(7, 100, 3)
        sender.send(receiver, 7, 100, 3)
        receiver.finish()
        before = time.time()
        report = self.report(sender, receiver)
        self.assertEqual((report["format"], report["version"]), ("ferrule-inspect", 1))
        (job,) = report["jobs"]
        self.assertEqual((job["status"], job["size"], job["findings"]), ("healthy", 2, []))
        first, second = job["workers"]
        self.assertEqual((first["label"], first["pid"]), ("rank 0", sender.pid))
        read_at = datetime.strptime(first["read_at"], "%Y-%m-%dT%H:%M:%S.%f%z").timestamp()
        self.assertTrue(before - 1 <= read_at <= time.time() + 1)
        (peer,) = first["peers"]
        self.assertEqual((peer["id"], peer["transport"]), (second["id"], "shm"))
        self.assertEqual(peer["sent"], {"count": 3, "bytes": 300})
        self.assertEqual(peer.keys() & {"received", "errors", "cause", "held_seconds"}, set())

    def test_the_verdict_and_the_envelopes(self):
        (job,) = self.report(self.forge(*eventful_job()))["jobs"]
        first, second = job["workers"]
        self.assertIn(job["status"], ["waiting", "stuck"])
        self.assertEqual(job["findings"][0]["kind"], "tag_mismatch")
        self.assertEqual(set(job["findings"][0]["workers"]), {first["id"], second["id"]})
        self.assertEqual(
            {(wait["from"], wait["to"], wait["what"]) for wait in job["waits"]},
            {(first["id"], second["id"], "tag 4343"), (second["id"], first["id"], "tag 4343")},
        )
        receive, message = first["operations"]
        self.assertEqual((receive["tag"], receive["peer"]), ("0x0010f70000100000", None))
        self.assertEqual(
            receive["mpi"],
            {"source": 1, "communicator": 0, "tag": 4343, "world": True, "collective": False},
        )
        self.assertEqual(first["peers"][message["peer"]]["id"], second["id"])

    def test_values_survive(self):
        first = self.report(self.forge(*eventful_job()))["jobs"][0]["workers"][0]
        self.assertEqual((first["program"], first["asleep_seconds"]), (AWKWARD_SHOWN, None))
        self.assertEqual(
            first["forgotten"], {"tcp": {"sent": {"count": 5, "bytes": 500}, "errors": 2}}
        )
        peer = first["peers"][1]
        self.assertEqual((peer["id"], peer["devices"]), ("0xfffffffffffffffe", "eth0,eth1"))
        self.assertEqual(peer["received"]["bytes"], 2**53 + 1)

    def test_the_manual_has_every_member(self):
        names = names_in(self.report(self.forge(*eventful_job())))
        self.assertEqual({name for name in names if f"`{name}`" not in MANUAL}, set())


class Prometheus(InspectTest):
    def parse(self, text: str):
        """By Prometheus's own library, which a distribution installs for the system's Python."""
        for python in [sys.executable, "/usr/bin/python3"]:
            result = subprocess.run(
                [python, "-c", PARSE_METRICS], input=text, capture_output=True, encoding="utf-8"
            )
            if "No module named 'prometheus_client'" not in result.stderr:
                self.assertEqual(result.returncode, 0, result.stderr)
                return json.loads(result.stdout)
        self.skipTest("needs prometheus_client")

    def values(self, text: str, name: str, **wanted) -> list[float]:
        return [
            value
            for *_, samples in self.parse(text)
            for found, labels, value in samples
            if found == name and wanted.items() <= labels.items()
        ]

    def test_it_keeps_to_the_format(self):
        process = self.forge(*eventful_job())
        text = self.inspect("--prometheus", process, process)
        families = self.parse(text)
        self.assertEqual(len(families), len({family[0] for family in families}))
        series = []
        for _, kind, documentation, samples in families:
            self.assertTrue(documentation and samples and kind in ("counter", "gauge"))
            for name, labels, _ in samples:
                self.assertIn(f"# TYPE {name} {kind}\n", text)
                self.assertEqual(name.endswith("_total"), kind == "counter")
                self.assertIn(f"`{name}`", MANUAL)
                self.assertEqual(labels.keys() & {"job", "instance"}, set())
                series.append((name, *sorted(labels.items())))
        self.assertEqual(len(series), len(set(series)))

    def test_the_facts(self):
        text = self.inspect("--prometheus", self.forge(*eventful_job()))
        for name, labels, expected in [
            ("job_status", {"job_name": "sample", "status": "healthy"}, [0]),
            ("job_findings", {"kind": "tag_mismatch"}, [1]),
            ("worker_info", {"program": AWKWARD_SHOWN}, [1]),
            ("sent_messages_total", {"rank": "0"}, [1, 6]),
            ("errors_total", {"transport": "tcp"}, [7]),
            ("peers", {"state": "left", "transport": "tcp"}, [1]),
        ]:
            self.assertEqual(self.values(text, f"ferrule_{name}", **labels), expected, name)
        self.assertEqual(sum(self.values(text, "ferrule_job_status")), 1)
        self.assertGreaterEqual(min(self.values(text, "ferrule_worker_wait_seconds")), 41)

    def test_a_counter_outlasts_the_peer(self):
        sender, receiver = self.actor(), self.actor()
        receiver.recv(7, 100)
        sender.send(receiver, 7, 100)
        receiver.finish()
        counter = r"(?m)^ferrule_sent_bytes_total\{.*\} 100$"
        before = re.findall(counter, self.inspect("--prometheus", sender))
        sender.close(receiver)
        sender.finish()
        receiver.end()
        self.assertEqual(len(before), 1)
        self.assertEqual(re.findall(counter, self.inspect("--prometheus", sender)), before)

    def test_no_counter_falls_when_a_link_settles_on_another_transport(self):
        board = Board()
        board.peer(Board(), "tcp", sent=(1, 8), received=(1, 8))
        record = board.records[board.peer(None, "tcp", "connecting", sent=(2, 16))]
        process = self.forge(board)

        def counts(way):
            series = rf'(?m)^ferrule_{way}_messages_total.*transport="(\w+)"}} (\d+)$'
            return dict(re.findall(series, self.inspect("--prometheus", process)))

        self.assertEqual((counts("sent"), counts("received")), ({}, {"tcp": "1"}))
        record.state, record.transport = STATES.index("open"), TRANSPORTS.index("shm")
        board.write(process.boards[0])
        self.assertEqual(counts("sent"), {"tcp": "1", "shm": "2"})
