"""The headers compile wherever a user may put them, and compare.py notices when they are wrong."""

import os
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

from compare import FERRULE, Headers, compare

STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Wconversion", "-Werror", "-fsyntax-only"]

# The file, a piece of it, a faulty replacement, and the start of the expected complaint.
FAULTS = [
    ("worker.h", "_EDGE = UCS_BIT(16)", "_EDGE = 7", "UCP_WAKEUP_EDGE: value"),
    ("handles.h", "NAME_MAX 32", "NAME_MAX 40", "UCP_ENTITY_NAME_MAX: value"),
    ("tag.h", "int remove", "long remove", "ucp_tag_probe_nb: type"),
    ("tag.h", "ucp_tag_probe_nb(", "ucp_probe(", "ucp_tag_probe_nb: missing"),
    ("worker.h", "int event_fd;", "unsigned event_fd;", "struct ucp_worker_params.event_fd: type"),
    ("am.h", "unsigned id;", "long gap; unsigned id;", "struct ucp_am_handler_param.id: offset"),
    ("request.h", "size_t *length;", "int *length;", "ucp_request_param_t.recv_info.length: type"),
    ("listener.h", "(ucp_ep_h ep, void", "(int ep, void", "ucp_listener_accept_callback_t: type"),
    ("datatype.h", "<< UCP_DATATYPE_SHIFT", "<< 4", "ucp_dt_make_contig(UCS_BIT(n)): result"),
]


def differences_after(file, old, new, exact):
    """Compares an altered copy of the headers with the originals, which stand for UCX's."""
    with tempfile.TemporaryDirectory() as scratch:
        copy = shutil.copytree(FERRULE, Path(scratch) / "include")
        header = copy / "ucp/api/parts" / file
        assert old in header.read_text(), f"{file} no longer contains {old!r}"
        header.write_text(header.read_text().replace(old, new))
        return compare(Headers(copy), Headers(FERRULE), exact)[1]


class Comparison(unittest.TestCase):
    def test_faults_are_found_even_under_the_relaxed_rules(self):
        for file, old, new, complaint in FAULTS:
            with self.subTest(complaint):
                found = differences_after(file, old, new, exact=False)
                self.assertTrue(any(line.startswith(complaint) for line in found), found)

    def test_only_the_relaxed_rules_let_a_structure_grow(self):
        growth = ("context.h", "} ucp_params_t;", "long more; } ucp_params_t;")
        self.assertEqual(differences_after(*growth, exact=False), [])
        self.assertEqual(
            differences_after(*growth, exact=True),
            ["struct ucp_params.more: not in UCX", "struct ucp_params: size is 96, but 88 in UCX"],
        )


class Compilation(unittest.TestCase):
    def compile_each_header_alone(self, compiler, *options):
        for header in sorted(FERRULE.rglob("*.h")):
            with self.subTest(header.name):
                command = [compiler, *options, *STRICT, f"-I{FERRULE}", "-"]
                source = (
                    f"#include <{header.relative_to(FERRULE)}>\nint main(void) {{ return 0; }}\n"
                )
                done = subprocess.run(command, input=source, capture_output=True, text=True)
                self.assertEqual(done.returncode, 0, done.stderr)

    def test_as_c99(self):
        self.compile_each_header_alone(os.environ.get("CC", "cc"), "-xc", "-std=c99")

    @unittest.skipUnless(shutil.which("c++"), "needs a C++ compiler")
    def test_as_cpp(self):
        self.compile_each_header_alone("c++", "-xc++", "-std=c++11")


if __name__ == "__main__":
    unittest.main()
