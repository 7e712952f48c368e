"""What the user of an installed environment is told, and what is kept for its packagers."""

import shutil

from support import FERRULE, LIBRARIES, PLAIN_BUILD, SITE, EnvironmentTest, run_path

BASE = "int base_call(void) { return 0; }"
USE = "int go(void) { return %s(); }"
WORKS = "Nothing needs fixing."


class Working(EnvironmentTest):
    def setUp(self):
        """A package like NIXL's: a module that works, and plug-ins of which some cannot."""
        super().setUp()
        self.core = self.library(f"{SITE}/pkg/lib/libcore.so", BASE)
        self.module = self.extension("pkg/_core", "base_call", self.core, run_path("$ORIGIN/lib"))
        self.write("pkg/__init__.py", "from . import _core\n")
        self.good = self.library(f"{SITE}/pkg/plugins/good.so", USE % "base_call", self.core)
        vendor = self.absent_library("libvendor.so.1")
        self.bad = [
            self.library(f"{SITE}/pkg/plugins/undefined.so", USE % "nowhere"),
            self.library(f"{SITE}/pkg/plugins/vendor.so", USE % "outside", vendor),
        ]
        self.extra = self.extension("pkg/_extra", "outside", vendor)

    def test_it_reads_as_working(self):
        self.record("pkg")
        self.assertTrue(self.loads(self.module, self.good))
        for library in [*self.bad, self.extra]:
            self.assertFalse(self.loads(self.module, library))
        *lines, last = self.text()
        self.assertEqual(
            lines,
            [
                WORKS,
                "Optional plug-ins that cannot load here: undefined, vendor.",
                "Optional Python modules that cannot load here: pkg._extra.",
            ],
        )
        self.assertIn("0 errors, 0 warnings, 3 notes, which --all shows", last)
        report = self.doctor(self.folder)
        self.assertEqual(report["status"], 0)
        files = [part["file"] for part in report["unavailable"]]
        self.assertCountEqual(files, map(str, [*self.bad, self.extra]))

    def test_packagers_get_every_finding(self):
        def found(*options):
            report = self.doctor(*options)
            pairs = [(one["summary"], one["severity"]) for one in report["findings"]]
            return report["status"], sorted(pairs)

        unpackaged = found(self.folder)
        self.assertIn(("libvendor.so.1 cannot be found", "error"), unpackaged[1])
        self.record("pkg")
        self.assertEqual(found("--all", self.folder), unpackaged)
        self.assertEqual(found("--strict", self.folder), unpackaged)
        self.assertEqual(found(self.site / "pkg"), unpackaged)
        self.assertEqual(found(self.folder), (0, [(text, "note") for text, _ in unpackaged[1]]))
        text = "\n".join(self.text("--all"))
        for summary, _ in unpackaged[1]:
            self.assertIn(summary, text)
        self.assertIn(f"cannot load: {self.bad[1]}: libvendor.so.1 cannot be found", text)

    def test_a_module_that_is_always_imported_is_not_optional(self):
        self.write("pkg/more.py", "try:\n    from . import _extra\nexcept ImportError:\n    pass\n")
        self.record("pkg")
        self.assertEqual(self.shown(), [])
        for statement in [
            "import pkg._extra",
            "from . import (\n    a,  # (b)\n    _extra,\n)",
            "from . import a, \\\r\n    _extra",
        ]:
            self.write("pkg/more.py", statement)
            lines = self.text()
            self.assertEqual(lines[0], "error: libvendor.so.1 cannot be found [missing-library]")
            self.assertEqual(lines[1:3], ["  Hits:   pkg._extra", "  From:   pkg 1.0"])
            self.assertEqual(self.doctor(self.folder)["status"], 1)

    def test_a_spoilt_plugin_is_not_optional(self):
        self.record("pkg")
        self.good.write_bytes(self.good.read_bytes()[:5000])
        self.assertEqual([finding["kind"] for finding in self.shown()], ["damaged-file"])

    def test_a_program_counts_once_it_is_a_command(self):
        tool = self.program(f"{SITE}/pkg/bin/tool", "int main() { base_call(); }", self.core)
        self.record("pkg")
        self.assertNotEqual(self.execute(tool).returncode, 0)
        lines = self.text()
        self.assertEqual(lines[0], WORKS)
        self.assertTrue(lines[-3].endswith("do not start by themselves: tool."), lines)
        self.assertEqual(self.paste(lines[-2].removeprefix("  Run:")).returncode, 0)

        (self.folder / "bin/tool").write_text(f"#!/bin/sh\nexec {tool}\n")
        (finding,) = self.shown()
        self.assertEqual((finding["severity"], finding["affects"]), ("error", [str(tool)]))

    def test_what_the_user_built_there_is_shown_in_full(self):
        self.record("pkg")
        own = self.library("lib/own.so", USE % "lacking")
        self.assertEqual([finding["file"] for finding in self.shown()], [str(own)])

    def test_odd_records(self):
        self.write('pkg/a,"b".py', "import pkg._extra")
        info = self.record("pkg")
        with open(info / "RECORD", "ab") as record:
            record.write(b'"open,,\n\0\xff,,\n' + b"x" * 9000 + b",,\n,,\n/etc,,\nlast")
        (self.site / "empty.dist-info").mkdir()
        self.write("-.dist-info/RECORD", "")
        self.assertEqual([finding["affects"] for finding in self.shown()], [[str(self.extra)]])


class Broken(EnvironmentTest):
    def test_a_package_whose_only_module_lacks_a_driver(self):
        module = self.extension("pkg/_gpu", "outside", self.absent_library("libgdrapi.so.99"))
        self.record("pkg")
        self.assertFalse(self.loads(module))
        (finding,) = self.shown()
        self.assertIn("Install the driver that has libgdrapi.so.99", finding["cure"])

    def test_a_package_that_is_one_library_opened_by_ctypes(self):
        self.library(f"{SITE}/pkg.libs/libbase-0123abcd.so.1", BASE)
        self.library(f"{SITE}/pkg/libpkg.so", USE % "outside", self.absent_library("libout.so.1"))
        self.write("pkg/__init__.py", "import ctypes")
        self.record("pkg")
        self.assertEqual(self.text()[0], "warning: libout.so.1 cannot be found [missing-library]")

    def test_another_packages_program_is_not_a_host(self):
        self.program("bin/stranger", "int help() {} int main() {}", "-rdynamic")
        self.record("stranger")
        plugin = self.library(f"{SITE}/pkg/plugin.so", USE % "help")
        self.record("pkg")
        (finding,) = self.doctor("--all", self.folder)["findings"]
        self.assertEqual((finding["kind"], finding["file"]), ("missing-symbol", str(plugin)))


class SeveralPackages(EnvironmentTest):
    def test_a_library_that_python_code_loads_first(self):
        base = self.library(f"{SITE}/libbase/lib/libbase.so.1", BASE)
        self.record("libbase")
        module = self.extension("pkg/_core", "base_call", base)
        self.write("pkg/__init__.py", "")
        self.record("pkg")
        self.assertFalse(self.loads(module))
        self.assertEqual([finding["kind"] for finding in self.shown()], ["missing-library"])

        self.write("pkg/__init__.py", "try:\n    import libbase\nfinally:\n    pass\n")
        self.assertTrue(self.loads(base, module))
        self.assertEqual(self.text()[0], WORKS)

        self.library(base, USE % "outside" + BASE, self.absent_library("libout.so.1"))
        self.assertFalse(self.loads(base, module))
        (finding,) = self.shown()
        self.assertEqual(finding["summary"], "libout.so.1 cannot be found")
        self.assertEqual(finding["affects"], [str(module)])

    def test_whose_copy_was_meant(self):
        def shadowed():
            report = self.doctor("--all", self.folder, LD_LIBRARY_PATH=system.parent)
            return [finding["summary"].split()[0] for finding in report["findings"]]

        system = self.library("../system/libbase.so.1", BASE + "int system;")
        self.library(f"{SITE}/another/libbase.so.1", BASE + "int another;")
        self.record("another")
        imported = self.library(f"{SITE}/libbase/libbase.so.1", BASE)
        self.record("libbase")
        self.extension("pkg/_core", "base_call", imported)
        self.write("pkg/__init__.py", "")
        self.record("pkg")
        self.assertEqual(shadowed(), [])
        self.write("pkg/__init__.py", "import libbase")
        self.assertEqual(shadowed(), [str(imported)])

    def test_a_module_that_loads_ferrule_first(self):
        folder = self.site / "ferrule/lib/ferrule"
        folder.mkdir(parents=True)
        engine = shutil.copy(LIBRARIES / "libucp.so.0", folder)
        self.record("ferrule")
        self.extension("pkg/_core", "ucp_get_version_string", engine)
        self.write("pkg/__init__.py", "import ferrule\nferrule.load_library()\n")
        self.record("pkg")
        self.assertEqual(self.text()[0], WORKS)

    @PLAIN_BUILD
    def test_under_ferrule_run_a_bundled_ucx_is_not_loaded(self):
        call = "ucp_get_version_string"
        bundled = self.library(f"{SITE}/pkg.libs/libucp-0123abcd.so.0.0.0", f"int {call}() {{}}")
        self.extension("pkg/_core", call, bundled, run_path("$ORIGIN/../pkg.libs"))
        shutil.copy(LIBRARIES / "libucp.so.0", self.site)  # nor is another Ferrule
        self.record("pkg")
        preload = self.execute(FERRULE, "run", "printenv", "LD_PRELOAD").stdout.strip()
        report = self.doctor("--all", "--preload", preload, self.folder)
        self.assertEqual(report["findings"], [])

        # As NIXL's is, which was built for a release after Ferrule's interface level.
        self.library(f"{SITE}/pkg/plugin.so", "int go() { ucp_init_version(1, 99); }", bundled)
        self.record("plugin")
        self.assertEqual(self.text("--preload", preload)[0], WORKS)
