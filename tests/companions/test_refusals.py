"""A call that exists only so that binaries load fails plainly, and is documented as such."""

import os
import re
import subprocess
import unittest
from fnmatch import fnmatch

from client_imports import IMPORTS, ROOT, library, provider

UNSUPPORTED = "-22"
RESULTS = {"status": UNSUPPORTED, "void": "returned"}
REFUSED = {name: kind for name, kind in IMPORTS.items() if kind in RESULTS}


def call_twice(name, kind):
    environment = {k: v for k, v in os.environ.items() if k != "UCX_LOG_FILE"}
    command = [os.environ["CALLER"], library(provider(name)), name, kind]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=30)


class Refusals(unittest.TestCase):
    def test_each_fails_every_time_and_explains_once(self):
        self.assertTrue(REFUSED)
        for name, kind in REFUSED.items():
            with self.subTest(name):
                done = call_twice(name, kind)
                self.assertEqual(done.returncode, 0, done.stderr)
                self.assertEqual(done.stdout.splitlines(), [RESULTS[kind]] * 2)
                self.assertRegex(done.stderr, rf"\A.*ERROR: {name} .*ferrule run --ucp-only.*\n\Z")

    def test_a_cache_of_registrations_is_refused_in_silence(self):
        done = call_twice("ucs_rcache_create", "status")
        self.assertEqual((done.stdout.split(), done.stderr), ([UNSUPPORTED] * 2, ""))

    def test_libuct_quietly_lists_no_components(self):
        done = call_twice("uct_query_components", "list")
        self.assertEqual((done.stdout, done.stderr), ("0 0\n0 0\n", ""))

    def test_the_manual_lists_each(self):
        section = (ROOT / "docs/companions.md").read_text().split("## Unsupported")[1]
        patterns = re.findall(r"`(uc[st]_[\w*]+)`", section)
        self.assertEqual([n for n in REFUSED if not any(fnmatch(n, p) for p in patterns)], [])


if __name__ == "__main__":
    unittest.main()
