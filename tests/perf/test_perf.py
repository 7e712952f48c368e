"""`ferrule perf` from the outside. The runs are short, and no figure is judged by its size."""

import argparse
import csv
import os
import shutil
import socket
import subprocess
import tempfile
import unittest
from pathlib import Path
from xml.etree import ElementTree

parser = argparse.ArgumentParser()
parser.add_argument("--command", nargs="+", required=True)
parser.add_argument("--saboteur", required=True)
parser.add_argument("--cases", nargs="*", default=[])
ARGS = parser.parse_args()

ENV = {k: v for k, v in os.environ.items() if not k.startswith(("UCX_", "FERRULE_"))}
ENV["UCX_NET_DEVICES"] = "lo"
COLUMNS = "iterations,50.0_percentile_lat,avg_lat,overall_lat,avg_bw,overall_bw,avg_mr,overall_mr"

# UCX_TLS, the way to start, and the transport that must then carry the messages.
PATHS = [
    ("self", "-l", "self"),
    ("posix", "--pair", "posix"),
    ("posix,cma", "--pair", "posix"),
    ("tcp", "--pair", "tcp"),
]


class Case(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def write(self, name, content):
        data = content if isinstance(content, bytes) else content.encode()
        (self.folder / name).write_bytes(data)

    def start(self, options, **env):
        process = subprocess.Popen(
            [*ARGS.command, *options.split()],
            env={**ENV, **env},
            cwd=self.folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        self.addCleanup(process.__exit__, None, None, None)
        self.addCleanup(process.kill)
        return process

    def finish(self, process, status=0):
        output, errors = process.communicate(timeout=120)
        self.assertEqual(process.returncode, status, output + errors)
        if status:
            return errors
        self.assertEqual(errors, "")
        return output

    def perf(self, options, status=0, **env):
        """Returns the output of a run that succeeds, or the complaint of one that fails."""
        return self.finish(self.start(options, **env), status)

    def verify_everywhere(self, tests, variants):
        """Runs each test with each variant, verified and then not, over every transport."""
        self.write("tests", "".join(f"{test} -t {test}\n" for test in tests))
        self.write("variants", "".join(f"'with {variant}' {variant}\n" for variant in variants))
        self.write("checks", "verified --verify\nplain\n")
        for tls, start, transport in PATHS:
            with self.subTest(tls):
                batches = "-b tests -b variants -b checks"
                output = self.perf(f"{start} -n 40 -v -f -X {batches}", UCX_TLS=tls)
                rows = list(csv.reader(output.splitlines()))[1:]
                self.assertEqual(len(rows), len(tests) * len(variants) * 2, output)
                for row in rows:
                    self.assertIn(transport, row[-1].split("+"), row)


class Sweeps(Case):
    def test_csv_and_plot(self):
        # In one process: a pair that loses its cores after calibrating is hundreds of times slower.
        output = self.perf("-l --sweep 3,12 -t tag_lat --rounds 1 -v --svg plot.svg")
        rows = list(csv.DictReader(output.splitlines()))
        self.assertEqual([row["size"] for row in rows], ["3", "6", "12"])
        self.assertTrue(all(float(row["ferrule_us"]) > 0 for row in rows))
        (line,) = ElementTree.parse(self.folder / "plot.svg").findall("{*}polyline")
        self.assertEqual(len(line.get("points").split()), 3)

    def test_another_library_is_really_the_one_measured(self):
        own = Path(ARGS.command[0]).parents[1] / "lib/ferrule/libucp.so.0"
        shutil.copy(own, self.folder / "other.so")
        options = "--sweep 1K,1K -t tag_bw --rounds 2 --compare"
        loading = {"ASAN_OPTIONS": "verify_asan_link_order=0"}
        output = self.perf(f"{options} other.so -v --svg plot.svg", **loading)
        (row,) = csv.DictReader(output.splitlines())
        self.assertGreater(float(row["other_gb_per_s"]) * float(row["ratio"]), 0)
        self.assertEqual(len(ElementTree.parse(self.folder / "plot.svg").findall("{*}polyline")), 2)
        self.write("junk.so", "not a library")
        self.assertIn("could not take the place", self.perf(f"{options} junk.so", 1, **loading))

    def test_mistakes(self):
        for options, complaint in [
            ("--sweep 8 -t tag_lat", "two sizes"),
            ("--sweep 64,8 -t tag_lat", "two sizes"),
            ("--pair -t tag_lat --svg a.svg", "need --sweep"),
            ("--pair -t tag_lat --rounds 5", "need --sweep"),
            ("--sweep 1,2 -t tag_lat --compare absent", "cannot open absent"),
            ("--sweep 1,2 -t tag_lat --svg absent/a.svg", "cannot write"),
            ("--sweep 1,2 -t tag_lat -T 2", "one thread"),
        ]:
            self.assertIn(complaint, self.perf(options, 2))


class Tags(Case):
    def test_sizes_layouts_and_modes(self):
        sizes = [
            "-s 0",
            "-s 13",
            "-s 300K -O 3",
            "-s 5,0,70K,3 -D iov",
            "-s 99:5 -i 128 -D contig,iov",
        ]
        modes = ["-C", "-U -s 100K", "-E sleep", "-E sleep -s 300K", "-e -I", "-M multi", "-T 2"]
        self.verify_everywhere(["tag_lat", "tag_bw", "tag_sync_lat", "tag_sync_bw"], sizes + modes)

    def test_verify_notices_one_wrong_bit(self):
        env = {"LD_PRELOAD": ARGS.saboteur, "ASAN_OPTIONS": "verify_asan_link_order=0"}
        for options in ["--pair -t tag_bw", "--pair -t tag_lat", "-l -t tag_bw -D contig,iov"]:
            with self.subTest(options):
                options += " -n 20 -s 33,67"
                complaint = self.perf(f"{options} --verify", 1, **env)
                self.assertIn("message 4 is corrupt: byte 70", complaint)
                self.perf(f"{options} --touch", **env)

    def test_a_library_that_names_no_transport(self):
        env = {"LD_PRELOAD": ARGS.saboteur, "ASAN_OPTIONS": "verify_asan_link_order=0"}
        output = self.perf("--pair -t tag_lat -n 20 -v -f -X", **env)
        self.assertEqual(output.splitlines()[-1].split(",")[-1], "unknown")


class ActiveMessages(Case):
    def test_sizes_layouts_and_modes(self):
        sizes = ["-s 0", "-s 13 -H 40", "-s 1M -O 3 -H 8", "-s 5,0,70K,3 -D iov", "-s 20K -y"]
        self.verify_everywhere(["ucp_am_lat", "ucp_am_bw"], [*sizes, "-E sleep", "-z", "-T 2"])


class Streams(Case):
    def test_sizes_layouts_and_modes(self):
        sizes = ["-s 13", "-s 300K -O 3", "-s 5,70K,3 -D iov", "-E sleep", "-T 2"]
        in_place = [f"{size} -r recv_data" for size in sizes]
        self.verify_everywhere(["stream_lat", "stream_bw"], sizes + in_place)


class RemoteMemory(Case):
    def test_puts_and_gets(self):
        variants = ["-s 1", "-s 300K -O 3", "-z -B", "-E sleep", "-T 2", "-s 5K --own-memory"]
        self.verify_everywhere(["ucp_put_lat", "ucp_put_bw", "ucp_get"], variants)

    def test_atomics(self):
        tests = ["ucp_add", "ucp_fadd", "ucp_swap", "ucp_cswap"]
        self.verify_everywhere(tests, ["-s 4", "-s 8 -O 5", "-T 2"])

    def test_shared_memory_needs_no_progress_at_the_target(self):
        for test in ["ucp_put_bw", "ucp_get", "ucp_fadd"]:
            self.assertIn("Final:", self.perf(f"--pair -t {test} -n 100 -o --verify"))


class Output(Case):
    def test_the_table(self):
        lines = self.perf("-l -t tag_lat -n 1000").splitlines()
        # A run that is held up for a second has an interim row too.
        *heading, final = (line for line in lines if not line.startswith("[thread 0] "))
        self.assertEqual({(line[0] in "+|", len(line)) for line in heading}, {(True, 108)})
        self.assertIn("latency (usec)", "".join(heading))
        self.assertRegex(final, r"^Final: +1000( +\d+\.\d{3}){3}( +\d+\.\d{2}){2}( +\d+){2}$")

    def test_final_only_with_separators(self):
        final = self.perf("-l -t tag_bw -n 12000 -f -N").splitlines()[-1].split()
        self.assertEqual((final[0], len(final)), ("12,000", 8))

    def test_csv_figures_agree_with_each_other(self):
        heading, row = self.perf("--pair -t tag_bw -s 64K -n 50 -v -f").splitlines()
        self.assertEqual(heading, COLUMNS)
        figures = dict(zip(heading.split(","), map(float, row.split(",")), strict=True))
        rate = 1e6 / figures["overall_lat"]
        self.assertAlmostEqual(figures["overall_mr"], rate, delta=1 + rate / 100)
        self.assertAlmostEqual(figures["overall_bw"], rate / 16, delta=0.01 + rate / 1600)

    def test_threads_give_four_figures(self):
        heading, row = self.perf("-l -t tag_bw -n 50 -T 3 -R 99.9 -v").splitlines()
        self.assertIn("99.9_percentile_lat", heading)
        self.assertEqual(len(row.split(",")), 4)


class Batches(Case):
    def names(self, options):
        rows = csv.reader(self.perf(f"-l -n 5 -v -f {options}").splitlines())
        return [row[: options.count("-b") + 1] for row in rows]

    def test_files_nest(self):
        self.write("outer", "a -t tag_lat -n 7\nb,c -t tag_bw\n")
        self.write("inner", "x\ny -n 9\n")
        self.assertEqual(
            self.names("-b ./outer -b inner"),
            [
                ["outer", "inner", "iterations"],
                ["a", "x", "7"],
                ["a", "y", "9"],
                ["b,c", "x", "5"],
                ["b,c", "y", "9"],
            ],
        )
        self.assertIn("\n+a/y-------", self.perf("-l -n 5 -b outer -b inner"))

    def test_files_as_people_write_them(self):
        plain = "a -t tag_lat -n 7\nb -t tag_bw\n"
        for content in [
            plain.replace("\n", "\r\n").encode("utf-8-sig"),
            plain.replace("\n", "\r"),
            "# comment\n\n  a\t-t TAG_LAT\u00a0-n7 # why\n\"b\" -t 'tag_bw'",
        ]:
            with self.subTest(content):
                self.write("file", content)
                self.assertEqual(self.names("-b file")[1:], [["a", "7"], ["b", "5"]])

    def test_a_mistake_is_found_before_anything_runs(self):
        for line, cause in [
            ("b -n many", "'many'"),
            ("b", "-t"),
            ("-t tag_bw", "name"),
            ("b -f", "-f"),
        ]:
            self.write("file", f"a -t tag_lat -n 999999999999\n{line}\n")
            self.assertRegex(self.perf("-l -b file", 2), f"file line 2: .*{cause}")
        self.write("file", "# nothing\n")
        self.assertIn("no tests", self.perf("-l -b file", 2))
        self.write("file", "a -t tag_lat\n".encode("utf-16"))
        self.assertRegex(self.perf("-l -b file", 2), "file is UTF-16 .* save it as UTF-8")


class Mistakes(Case):
    def test_each_names_its_cause(self):
        for options, cause in [
            ("-l", "-t"),
            ("-l -t am_lat", "'am_lat'"),
            ("-l -t", "-t needs a value"),
            ("-l -t tag_bw -n -5", "'-5'"),
            ("-l -t tag_bw -s 8,", "'8,'"),
            ("-l -t tag_bw -s 99999999999G", "99999999999G"),
            ("-l -t tag_bw -s 64,64 -i 8", "overlap"),
            ("-l -t tag_bw -m cuda,rocm", "'rocm'"),
            ("-l -t tag_bw -D strided", "'strided'"),
            ("-l -t tag_bw -a cuda", "-a needs hardware"),
            ("-l -t tag_bw -R 101", "'101'"),
            ("-l -t tag_bw -c one", "'one'"),
            ("-l -t tag_bw --fast", "--fast"),
            ("-l -t ucp_add -s 16", "-s 4 or -s 8"),
            ("-l --pair -t tag_bw", "only one"),
            ("-l -b absent", "absent"),
        ]:
            with self.subTest(options):
                self.assertIn(cause, self.perf(options, 2))

    def test_what_ucx_perftest_runs_is_run(self):
        layouts = ["short", "shortiov", "bcopy", "zcopy"]
        one_sided = ["ucp_put_lat", "ucp_put_bw", "ucp_get", "ucp_fadd"]
        for options, note in [
            *((f"-D {layout}", f"ignoring -D {layout}") for layout in layouts),
            *((f"-t {test} -D iov -s 4,4", "ignoring -D iov") for test in one_sided),
            *((f"-{flag}", "GPU kernels") for flag in ["L warp", "F 8", "Y single"]),
            ("-T 1:2", "taking -T 1:2 for 1"),
            ("-n 20k", "taking -n 20k for 20"),
            ("-D contiguous,iovec -s +8B,1KB -R 99% -m host,", ""),
        ]:
            with self.subTest(options):
                process = self.start(f"-l -t tag_bw -n 20 --verify {options}")
                output, notes = process.communicate(timeout=60)
                self.assertEqual(process.returncode, 0, notes)
                self.assertRegex(output, r"Final: +20 ")
                self.assertIn(note, notes)
                self.assertEqual(len(notes.splitlines()), bool(note))

    def test_zero_iterations_mean_no_end(self):
        process = self.start("-l -t tag_lat -n 0")
        with self.assertRaises(subprocess.TimeoutExpired):
            process.wait(1)

    def test_help_lists_the_tests(self):
        self.assertIn("tag_sync_bw", self.perf("--help"))


class Server(Case):
    def start_server(self):
        server = self.start("--bind 127.0.0.1 -p 0")
        port = int(server.stdout.readline().split()[-1])
        self.assertEqual(server.stdout.readline(), "Waiting for connection...\n")
        return server, port

    def test_it_runs_the_clients_test(self):
        server, port = self.start_server()
        self.assertIn("Final:", self.perf(f"127.0.0.1 -p {port} -t tag_bw -s 321 -n 50 --verify"))
        self.assertRegex(self.finish(server), r"Message size: 321 ")

    def test_it_refuses_a_stranger(self):
        server, port = self.start_server()
        with socket.create_connection(("127.0.0.1", port)) as stranger:
            stranger.sendall(b"GET / HTTP/1.1\r\n\r\n")
            self.assertIn("not this version", self.finish(server, 1))

    def test_a_client_reports_each_second_and_notices_its_servers_death(self):
        server, port = self.start_server()
        client = self.start(f"127.0.0.1 -p {port} -t tag_lat -n 999999999999 -w 1 -E sleep")
        interim = next(line for line in client.stdout if line[0] not in "+|")
        self.assertRegex(interim, r"^\[thread 0\]( +[\d.]+){8}$")
        server.kill()
        self.assertIn("ferrule perf: ", self.finish(client, 1))


if __name__ == "__main__":
    unittest.main(argv=["test_perf", *ARGS.cases])
