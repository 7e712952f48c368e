"""Runs `make bench`'s script with Ferrule on both sides. Sizes are checked, and times are not."""

import os
import re
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from xml.etree import ElementTree

BUILD = Path(sys.argv.pop(1))
SCRIPT = Path(__file__).parents[2] / "bench/compare.py"


class Bench(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.other, self.build = Path(folder.name), Path(folder.name, "build")
        (self.other / "lib").symlink_to(BUILD / "lib/ferrule")
        (self.build / "bench").mkdir(parents=True)  # so that real plots are left alone
        for name in "bin", "lib", "bench/bench_client", "bench/bench_plain_fabric":
            (self.build / name).symlink_to(BUILD / name)

    def compare(self, table, rows, *options, status=0):
        command = [sys.executable, "-B", SCRIPT, "--build", self.build, "--ucx", self.other, table]
        command += ["--filter", rows, "--rounds", "1", "--seconds", "0.002", *options]
        done = subprocess.run(command, capture_output=True, text=True, timeout=180)
        self.assertEqual(done.returncode, status, done.stdout + done.stderr)
        return done.stdout + done.stderr

    def test_footprints_are_within_their_limits(self):
        # On one CPU the ranks are held up together. Otherwise those that ran on would wait long
        # enough to fetch each other's early messages, as a way out of a supposed deadlock.
        cpu = min(os.sched_getaffinity(0))
        output = self.compare("scale", "^Bytes|^Descriptors", "--cpus", f"{cpu},{cpu}")
        self.assertEqual(re.findall(r": (met|MISSED)$", output, re.MULTILINE), ["met"] * 3, output)

    def test_every_target_gets_a_verdict(self):
        output = self.compare("targets", "")
        self.assertEqual(len(re.findall(r": (met|MISSED)$", output, re.MULTILINE)), 16, output)

    def test_many_peers_get_a_verdict(self):
        output = self.compare("peers", "^127 peers")
        self.assertEqual(len(re.findall(r": (met|MISSED)$", output, re.MULTILINE)), 4, output)

    def test_patterns_check_their_data_on_every_stack(self):
        (self.other / "bin").mkdir()
        for name in "mpicc", "mpiexec":
            script = self.other / "bin" / name
            script.write_text(f'#!/bin/sh\nexec {name}.openmpi "$@"\n')
            script.chmod(0o755)
        output = self.compare("patterns", "^Shared memory")
        self.assertEqual(len(re.findall(r": (met|MISSED)$", output, re.MULTILINE)), 21, output)

    @unittest.skipUnless((BUILD / "bench/bench_plain_fabric").exists(), "it needs libfabric")
    def test_windows_over_the_fabric_get_a_verdict(self):
        output = self.compare("fabric", "window .* 256 KiB")
        self.assertRegex(output, r"On libfabric \d+\.\d+'s tcp")
        rows = re.findall(r"(gets|puts) of .* GB/s .*: (?:met|MISSED)$", output, re.MULTILINE)
        self.assertEqual(rows, ["gets", "puts"], output)

    def test_links_are_shaped_as_their_rows_say(self):
        output = self.compare("links", "^One link of|each flow|bottleneck|gets|8 B")
        self.assertEqual(len(re.findall(r": (met|MISSED)$", output, re.MULTILINE)), 4, output)
        # A busy machine can only lower a rate. The first 256 KiB pass unshaped.
        rate = re.search(r"^One link of 1 Gbit/s +([\d.]+) ", output, re.MULTILINE)
        self.assertLess(float(rate[1]), 150, output)

    def test_pauses_are_measured(self):
        output = self.compare("links", "stream, no fault|ping-pong, a (reset|link down)")
        self.assertEqual(len(re.findall(r"^Pause .* [\d.]+ +[\d.]+ ms", output, re.M)), 3, output)

    def test_survey_draws_its_points(self):
        self.compare("survey", r"(tag|put) rate, (8 B|4 KiB)$")
        for name in "shared-memory", "tcp":
            paths = ElementTree.parse(self.build / f"bench/{name}.svg").findall(".//{*}path")
            drawn = [p.get("d") for p in paths if p.get("stroke") == "rgb( 30, 100, 200)"]
            # Each curve is a path's last stroke. The one before it is the legend's sample.
            self.assertEqual([path.split("M")[-1].count(",") for path in drawn], [2, 2])


if __name__ == "__main__":
    unshare = ["unshare", "-n" if os.geteuid() == 0 else "-Urn", "true"]
    if len(os.sched_getaffinity(0)) < 2 or subprocess.run(unshare).returncode != 0:
        print("Skipped: the benchmark needs two CPUs and a network namespace")
        sys.exit(77)
    unittest.main()
