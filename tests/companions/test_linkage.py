"""What the libraries export, what they need, and what they do on being loaded."""

import os
import re
import subprocess
import tempfile
import unittest
from pathlib import Path

from client_imports import IMPORTS, ROOT, library, provider

COMPANIONS = ["ucs", "uct", "ucm", "ucs_signal"]
LIBRARIES = ["ucp", *COMPANIONS]
REACHED_THROUGH_LIBUCP = {"ucs_status_string", "ucs_log_dispatch"}

# Before glibc 2.34 threads and dlopen had files of their own.
C_LIBRARY = r"(libc|libdl|libpthread|librt|ld-linux.*)\.so\.\d+"

unless_sanitized = unittest.skipIf(
    os.environ["SANITIZE"], "sanitizers add code, padding and libraries"
)


def output(*command, **options):
    return subprocess.check_output(command, text=True, env=os.environ | {"LC_ALL": "C"}, **options)


def exports(name):
    """The size in bytes of each exported symbol."""
    lines = output("nm", "-D", "--defined-only", "-P", "-t", "d", library(name)).splitlines()
    return {fields[0]: int(fields[3]) for fields in map(str.split, lines) if len(fields) == 4}


def dynamic(path, tag):
    """The values of one tag in a file's dynamic section."""
    return re.findall(rf"\({tag}\)\s+(.*)", output("readelf", "--wide", "--dynamic", path))


def declared_functions(*headers):
    source = "".join(f"#include <{header}>\n" for header in headers)
    text = output(os.environ["CC"], "-E", "-P", f"-I{ROOT / 'include'}", "-", input=source)
    return set(re.findall(r"\b((?:ucp|ucm|ferrule)_\w+)\(", text)) - set(
        re.findall(r"static inline [^(]*?(\w+)\(", text)
    )


def start_and_exit_code(path):
    return [dynamic(path, tag) for tag in ("INIT_ARRAYSZ", "FINI_ARRAYSZ")]


class Exports(unittest.TestCase):
    def test_the_companions_supply_what_clients_import(self):
        exported = {name: exports(name) for name in COMPANIONS}
        self.assertEqual([s for s in IMPORTS if s not in exported[provider(s)]], [])

    @unless_sanitized
    def test_variables_are_as_large_as_clients_expect(self):
        expected = {symbol: int(kind) for symbol, kind in IMPORTS.items() if kind.isdigit()}
        sizes = exports("ucs")
        self.assertEqual({symbol: sizes[symbol] for symbol in expected}, expected)

    def test_the_libraries_define_what_the_headers_declare(self):
        declared = declared_functions(
            "ucp/api/ucp.h",
            "ucp/api/device/ucp_host.h",
            "ucm/api/ucm.h",
            "ferrule/ferrule.h",
            "ferrule/bootstrap.h",
        )
        self.assertIn("ucp_tag_send_nbx", declared)
        self.assertEqual(declared - set(exports("ucp")) - set(exports("ucm")), set())

    def test_libucp_alone_serves_a_client_that_links_nothing_else(self):
        self.assertEqual(REACHED_THROUGH_LIBUCP - set(exports("ucp")), set())

    @unless_sanitized
    def test_libucp_exports_nothing_private(self):
        others = {name for name in exports("ucp") if not name.startswith(("ucp_", "ferrule_"))}
        self.assertEqual(others - REACHED_THROUGH_LIBUCP, set())

    @unless_sanitized
    def test_the_companions_export_nothing_private(self):
        for name in COMPANIONS:
            others = {symbol for symbol in exports(name) if not symbol.startswith(f"{name}_")}
            self.assertEqual(others - set(IMPORTS), set(), name)


class Loading(unittest.TestCase):
    def test_each_has_the_soname_that_ucx_has(self):
        for name in LIBRARIES:
            self.assertIn(f"[lib{name}.so.0]", "".join(dynamic(library(name), "SONAME")))

    def test_each_binds_at_once_and_is_never_unloaded(self):
        for name in LIBRARIES:
            flags = " ".join(dynamic(library(name), "FLAGS_1")).split()
            self.assertLessEqual({"NOW", "NODELETE"}, set(flags), name)

    @unless_sanitized
    def test_each_needs_only_the_c_library(self):
        for name in LIBRARIES:
            needed = [re.search(r"\[(.*)\]", line)[1] for line in dynamic(library(name), "NEEDED")]
            others = [file for file in needed if not re.fullmatch(C_LIBRARY, file)]
            # UCC leaves it to libucs to load the mathematical part of the C library.
            self.assertEqual(others, ["libm.so.6"] if name == "ucs" else [], name)

    @unless_sanitized
    def test_none_has_a_constructor_or_destructor(self):
        # The compiler puts some of its own in every library, even one with no code.
        with tempfile.TemporaryDirectory() as folder:
            empty = Path(folder) / "libempty.so"
            output(os.environ["CC"], "-shared", "-xc", "-", "-o", empty, input="")
            for name in LIBRARIES:
                self.assertEqual(
                    start_and_exit_code(library(name)), start_and_exit_code(empty), name
                )


if __name__ == "__main__":
    unittest.main()
