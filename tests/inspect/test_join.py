"""`ferrule inspect FILE...`"""

import copy
import json
import os
import random
import shutil
import subprocess
from itertools import zip_longest

from samples import OPEN_MPI, deadlocked_pair, eventful_job, mpi_tag, ranks
from support import BUILD, FERRULE, HERE, ISOLATE, InspectTest, environment, until

SAMPLE = HERE / "report-version-1.json"


def kinds_of(report) -> set[str]:
    return {finding["kind"] for job in report["jobs"] for finding in job["findings"]}


def is_within(part, whole) -> bool:
    """A later release may add members."""
    if isinstance(part, dict):
        return all(name in whole and is_within(part[name], whole[name]) for name in part)
    if isinstance(part, list):
        return len(part) == len(whole) and all(map(is_within, part, whole))
    return part == whole


class JoinTest(InspectTest):
    def setUp(self):
        super().setUp()
        if not (BUILD / "lib/ferrule/libexec/ferrule-join").exists():
            self.skipTest("needs Jansson")

    def save(self, content, name="report.json") -> str:
        if not isinstance(content, str | bytes):
            content = json.dumps(content)
        (self.folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return name

    def halves(self) -> list[str]:
        """The sample as its two hosts would have written it."""
        whole = json.loads(SAMPLE.read_text())
        texts = []
        for worker in whole["jobs"][0]["workers"]:
            texts.append(json.dumps(whole | {"jobs": [{"workers": [worker]}]}) + "\n")
        return texts


class Reading(JoinTest):
    def test_a_report_comes_back_the_same(self):
        live = self.report(self.forge(*eventful_job()))
        read = self.report("-", input=json.dumps(live))
        for finding in live["jobs"][0]["findings"]:
            del finding["text"]  # an age that has been rounded once may round otherwise there
        self.assertTrue(is_within(live, read), (live, read))

    def test_version_1_opens_whole(self):
        (stored,) = json.loads(SAMPLE.read_text())["jobs"]
        (read,) = self.report(SAMPLE, status=1)["jobs"]
        self.assertTrue(is_within(stored["workers"], read["workers"]), read)
        self.assertEqual(read["findings"][0]["kind"], "tag_mismatch")

    def test_every_output(self):
        self.assertIn("tag 4343", self.inspect(SAMPLE))
        self.assertIn('status="stuck"} 1', self.inspect(SAMPLE, "--prometheus"))
        self.inspect("--html", "page.html", "--", SAMPLE)
        self.assertIn("tag 4343", (self.folder / "page.html").read_text())

    def test_as_people_and_tools_save_it(self):
        first, second = self.halves()
        expected = self.report(SAMPLE)
        self.assertEqual(self.report(self.save(second, "b"), self.save(first, "a"), "a"), expected)
        pretty = json.dumps(json.loads(SAMPLE.read_text()), indent="\t", sort_keys=True)
        for name, text in {
            "one after another": first + "\n\n" + second.strip(),
            "Windows": "\ufeff" + pretty.replace("\n", "\r\n"),
            "two marks": "\ufeff" + first + "\ufeff" + second,
            "an array": f"[{first},{second}]",
            "whole numbers as reals": first.replace('"errors": 5', '"errors": 5e0') + second,
            "an unknown member": first.replace('"pid"', '"later": [{}], "pid"') + second,
        }.items():
            with self.subTest(name):
                self.assertEqual(self.report(self.save(text)), expected)

    def test_labelled_pieces_in_any_order(self):
        expected = self.report(SAMPLE)
        pieces = [[text[at : at + 7] for at in range(0, len(text), 7)] for text in self.halves()]
        for form in ["{:2}: {}\n", "[{}] {}", "[1,{}]<stdout>:{}", "[1,{}]<stdout>: {}"]:
            with self.subTest(form):
                text = "".join(
                    form.format(writer, piece)
                    for row in zip_longest(*pieces)
                    for writer, piece in zip([9, 10], row, strict=True)
                    if piece
                )
                self.assertEqual(self.report(self.save(text)), expected)

    def test_control_characters_are_replaced(self):
        text = SAMPLE.read_text().replace('"node1"', r'"node\u001b[2J\u009b"')
        self.assertEqual(self.report(self.save(text))["jobs"][0]["workers"][0]["host"], "node?[2J?")

    def test_a_build_without_jansson_says_so(self):
        (self.folder / "bin").mkdir()
        (self.folder / "lib/ferrule").mkdir(parents=True)
        (self.folder / "lib/ferrule/libucp.so.0").symlink_to(BUILD / "lib/ferrule/libucp.so.0")
        program = shutil.copy(FERRULE, self.folder / "bin")
        result = self.ferrule("inspect", SAMPLE, program=program, status=2)
        self.assertIn("without Jansson", result.stderr)


class BadInput(JoinTest):
    def refusal(self, *names) -> str:
        return self.ferrule("inspect", *names, status=2).stderr

    def test_each_fault_is_named(self):
        good = SAMPLE.read_text()
        lines = good.splitlines(keepends=True)
        mixed = "".join(lines[:9] + lines + lines[9:])
        for content, expected in [
            ("", "Cannot read report.json: it is empty"),
            ("".join(lines[:5]), "report.json:5: the report is cut short"),
            (good + "srun: error\n", f"report.json:{len(lines) + 1}: '[' or '{{' expected"),
            (mixed, "srun --label"),
            (good.encode("utf-16"), "not text in UTF-8"),
            ("[" * 100000, "report.json:1: maximum parsing depth"),
            ({"version": "0.1.0"}, "not a report from 'ferrule inspect --json'"),
            ("\n" + good.replace('"version":1', '"version":2'), ":2: the report has version 2"),
            (good.replace('"errors":5', '"errors":-5'), ".workers[0].peers[1].errors should be"),
            (good.replace('"peer":0', '"peer":2'), ".operations[1].peer should be an index"),
            (good.replace('"left"', '"gone"'), '.state should be one of "connecting", "open"'),
        ]:
            with self.subTest(expected):
                self.assertIn(expected, self.refusal(self.save(content)))
        self.assertIn("absent: No such file", self.refusal("absent"))
        self.assertIn("Is a directory", self.refusal("."))

    def test_a_huge_file(self):
        os.truncate(self.folder / self.save("{"), 1 << 40)
        self.assertIn("more than 256 MiB", self.refusal("report.json"))

    def test_the_other_files_still_count(self):
        self.assertIn("tag 4343", self.inspect(self.save("{"), SAMPLE, status=2))

    def test_no_wrong_value_crashes_it(self):
        def places(value):
            keys = value if isinstance(value, dict) else range(len(value))
            for key in keys:
                yield value, key
                if isinstance(value[key], dict | list):
                    yield from places(value[key])

        sample, names = json.loads(SAMPLE.read_text()), []
        values = [None, True, -1, 0, 0.5, 2**31 - 1, 2**63 - 1, 1e300, "", "0x0", [], [0], {}]
        choose = random.Random(1).choice
        for number in range(60):
            damaged = copy.deepcopy(sample)
            container, key = choose(list(places(damaged["jobs"][0]["workers"])))
            container[key] = choose(values)
            names.append(self.save(damaged, f"{number}.json"))
        for name in names:
            result = self.ferrule("inspect", "--json", name, status=(0, 1, 2))
            self.assertEqual(json.loads(result.stdout)["version"], 1)
            self.assertEqual(result.returncode == 2, " should be " in result.stderr)


class Moments(JoinTest):
    def joined(self, age: float, second_at: str, *options):
        # A note on how far apart the boards were really read would be carried over.
        report = self.report(self.forge(*deadlocked_pair())) | {"notes": []}
        for worker, at in zip(report["jobs"][0]["workers"], ["12:00:00Z", second_at], strict=True):
            worker |= {"state": "running", "read_at": f"2026-03-01T{at}"}
            worker["operations"][0]["age_seconds"] = age
        return self.report(*options, self.save(report))

    def test_waits_that_may_not_have_overlapped_are_no_cycle(self):
        report = self.joined(10, "12:00:20Z")
        self.assertEqual(report["jobs"][0]["status"], "healthy")
        self.assertRegex(report["notes"][0], "read 20 s apart")
        self.assertEqual(self.report(self.save(report)), report)

    def test_under_a_short_patience_less_than_a_second_matters(self):
        for age, status in [(0.6, "healthy"), (1.5, "stuck")]:
            report = self.joined(age, "12:00:00.900Z", "--patience", "0.5")
            self.assertEqual(report["jobs"][0]["status"], status)

    def test_longer_waits_are_a_cycle(self):
        self.assertEqual(self.joined(30, "12:00:20Z")["jobs"][0]["status"], "stuck")

    def test_one_moment_in_two_time_zones(self):
        report = self.joined(10, "13:00:00+01:00")
        self.assertEqual((report["jobs"][0]["status"], report["notes"]), ("stuck", []))


class TwoHosts(JoinTest):
    def setUp(self):
        super().setUp()
        self.as_root = []
        if os.geteuid() != 0:
            self.need("unshare", "--map-root-user")
            holder = self.hold("unshare", "--map-root-user", then="true")
            self.as_root = ["nsenter", f"--target={holder.pid}", "-U", "--preserve-credentials"]
        self.need(ISOLATE)

    def hold(self, *command, then: str):
        script = f"{then} && echo && exec sleep 600"
        holder = self.start(*command, "sh", "-c", script, stdout=subprocess.PIPE)
        self.assertEqual(holder.stdout.readline(), b"\n")
        return holder

    def make_hosts(self) -> list[list[str]]:
        """Returns the command that enters each."""
        unshare = ["unshare", "--net", "--uts", "--pid", "--mount-proc", "--fork", "--kill-child"]
        pids = [self.hold(*self.as_root, *unshare, then=f"hostname node{i}").pid for i in (1, 2)]
        enter = [[*self.as_root, "nsenter", f"--target={pid}", "--net"] for pid in pids]
        variables = environment(PATH=os.environ["PATH"] + ":/usr/sbin:/sbin")
        cable = f"ip link add eth0 type veth peer name eth0 netns {pids[1]}"
        subprocess.run([*enter[0], *cable.split()], check=True, env=variables)
        for number, host in enumerate(enter, 1):
            script = (
                f"ip address add 192.0.2.{number}/24 dev eth0 && ip link set lo up"
                " && ip link set eth0 up"
            )
            subprocess.run([*host, "sh", "-c", script], check=True, env=variables)
        for host in enter:
            show = [*host, "ip", "link", "show", "eth0"]
            until(lambda show=show: b"state UP" in subprocess.check_output(show, env=variables))
        return [
            [*host, "--uts", "--mount", f"--pid=/proc/{pid}/ns/pid_for_children"]
            for host, pid in zip(enter, pids, strict=True)
        ]

    def test_only_the_joined_report_shows_the_cycle(self):
        hosts = self.make_hosts()
        options = {"sender_mask": OPEN_MPI, "stderr": subprocess.DEVNULL}
        pair = [
            self.actor(rank, 2, options | {"prefix": host}, UCX_NET_DEVICES="eth0")
            for rank, host in enumerate(hosts)
        ]
        pair[1].recv(mpi_tag(0, 1))
        pair[0].send(pair[1], mpi_tag(0, 1))
        pair[1].finish()
        for rank, actor in enumerate(pair):
            actor.recv(mpi_tag(1 - rank, 4343))

        def joined():
            for number, host in enumerate(hosts):
                alone = self.report("--patience", "0.5", prefix=host, status=0)
                self.assertNotIn("cycle", kinds_of(alone))
                self.save(alone, f"{number}.json")
            report = self.report("--patience", "0.5", "0.json", "1.json")
            return "cycle" in kinds_of(report) and report

        (job,) = until(joined, "the cycle")["jobs"]
        self.assertEqual([worker["host"] for worker in job["workers"]], ["node1", "node2"])
        self.assertEqual(job["workers"][0]["peers"][0]["transport"], "tcp")


class Launchers(JoinTest):
    """Each rank writes a report that is far longer than a pipe."""

    def check(self, *mpiexec):
        if not shutil.which(mpiexec[0]):
            self.skipTest(f"needs {mpiexec[0]}")
        self.need(ISOLATE)
        boards = ranks(600)
        for board in boards[:3]:
            for other in boards[3:]:
                board.peer(other, sent=(1, 8), devices=["a name with spaces"])
            self.save(self.inspect("--json", self.forge(board)), f"{board.head.rank}.json")
        command = ["sh", "-c", '"$0" inspect --json $PMI_RANK$OMPI_COMM_WORLD_RANK.json', FERRULE]
        variables = environment(HOME=self.folder, TMPDIR=self.folder)
        mixed = self.ferrule(*mpiexec, "-n", "3", *command, program=ISOLATE, env=variables).stdout
        self.assertEqual(self.report("-", input=mixed), self.report("0.json", "1.json", "2.json"))

    def test_open_mpi(self):
        self.check("mpiexec.openmpi", "--oversubscribe", "--tag-output")

    def test_mpich(self):
        self.check("mpiexec.mpich", "-prepend-rank")
