"""The doctor finds each library where the real loader does."""

import os
import re
import subprocess
from pathlib import Path

from support import RPATH, DoctorTest, run_path

MAIN = "int main(void) { return 0; }"


def interpreter():
    headers = subprocess.run(["readelf", "-l", "/bin/sh"], capture_output=True, text=True).stdout
    return re.search(r"interpreter: (.*)\]", headers)[1]


LOADER = interpreter()


class Resolution(DoctorTest):
    def by_loader(self, program, **variables):
        """In order. The loader lists itself at no fixed place, and a missing library repeatedly."""
        output = self.execute(LOADER, program, LD_TRACE_LOADED_OBJECTS="1", **variables).stdout
        paths = re.findall(r"(?m)^\t(?:\S+ => )?(.*/.*) \(0x", output)
        found = [str((self.folder / path).resolve()) for path in paths]
        missing = set(re.findall(r"(\S+) => not found", output))
        return [path for path in found if path != os.path.realpath(LOADER)], missing

    def by_doctor(self, tree):
        libraries = [one for one in tree["libraries"] if one["path"] != os.path.realpath(LOADER)]
        found = [one["path"] for one in libraries if one["path"]]
        return found, {one["name"] for one in libraries if not one["path"]}

    def check(self, app, *endings, missing=(), **variables):
        """The two agree, and these copies are among those chosen."""
        (tree,) = self.doctor("--tree", app, **variables)["trees"]
        found, not_found = self.by_doctor(tree)
        self.assertEqual((found, not_found), self.by_loader(app.resolve(), **variables))
        self.assertLessEqual({str(self.folder / ending) for ending in endings}, set(found))
        self.assertEqual(not_found, set(missing))

    def copies(self, name, *folders):
        return [self.library(f"{folder}/{name}", "") for folder in folders][0]

    def test_every_program_of_the_system(self):
        trees = self.doctor("--tree", "/usr/bin")["trees"]
        programs = [tree for tree in trees if tree["libraries"]]
        self.assertGreater(len(programs), 100)
        for tree in programs:
            with self.subTest(tree["file"]):
                self.assertEqual(self.by_doctor(tree), self.by_loader(tree["file"]))

    def test_no_false_error_in_the_systems_libraries(self):
        libc = subprocess.check_output(["gcc", "-print-file-name=libc.so.6"], text=True)
        report = self.doctor(Path(libc.strip()).resolve().parent)
        self.assertGreater(report["files"], 100)
        self.assertEqual([one for one in report["findings"] if one["severity"] == "error"], [])

    def test_rpath_outranks_the_library_path_and_runpath_does_not(self):
        base = self.copies("libbase.so", "own", "path")
        app = self.program("app", MAIN, base, run_path("$ORIGIN/own"))
        self.check(app, "own/libbase.so")
        self.check(app, "path/libbase.so", LD_LIBRARY_PATH="absent;$ORIGIN/path")
        self.program("app", MAIN, base, run_path("${ORIGIN}/own"), RPATH)
        self.check(app, "own/libbase.so", LD_LIBRARY_PATH="path")

    def test_rpath_is_inherited_unless_the_asker_has_a_runpath(self):
        base = self.copies("libbase.so", "lib")
        top = self.library("lib/libtop.so", "", base)
        app = self.program("app", MAIN, top, run_path("$ORIGIN/lib"), RPATH)
        self.check(app, "lib/libbase.so")
        self.library("lib/libtop.so", "", base, run_path("/absent"))
        self.check(app, missing=["libbase.so"])
        self.library("lib/libtop.so", "", base)
        self.program("app", MAIN, top, run_path("$ORIGIN/lib"))
        self.check(app, missing=["libbase.so"])

    def test_breadth_first_and_the_first_soname_wins(self):
        base = self.copies("libbase.so", "deep", "shallow")
        middle = self.library("libmiddle.so", "", base, run_path("$ORIGIN/deep"))
        first = self.library("libfirst.so", "", middle, run_path("$ORIGIN"))
        second = self.library("libsecond.so", "", base, run_path("$ORIGIN/shallow"))
        self.check(
            self.program("app", MAIN, first, second, run_path("$ORIGIN")), "shallow/libbase.so"
        )

    def test_preloading_claims_a_soname(self):
        base = self.copies("libbase.so", "own", "other")
        app = self.program("app", MAIN, base, run_path("$ORIGIN/own"), RPATH)
        self.check(app, "other/libbase.so", LD_PRELOAD="other/libbase.so")

    def test_tokens_and_hwcaps_folders(self):
        libs = ["lib", "lib64", *(f"lib/{p.name}" for p in Path("/usr/lib").glob("*-linux-gnu"))]
        base = self.copies("libbase.so", *libs, "x86_64", "haswell", "aarch64", "caps")
        self.copies("libbase.so", "caps/glibc-hwcaps/x86-64-v2", "caps/glibc-hwcaps/x86-64-v9")
        self.copies("libbase.so", "legacy", "legacy/tls", "legacy/x86_64", "legacy/tls/x86_64")
        for folder in ["$LIB", "${PLATFORM}", "caps", "legacy"]:
            with self.subTest(folder):
                self.check(self.program("app", MAIN, base, run_path(f"$ORIGIN/{folder}")))

    def test_a_file_for_another_machine_is_skipped(self):
        base = self.copies("libbase.so", "foreign", "native")
        app = self.program("app", MAIN, base, run_path("$ORIGIN/foreign", "$ORIGIN/native"))
        data = bytearray(base.read_bytes())
        data[18] = 21  # PowerPC
        base.write_bytes(data)
        self.check(app, "native/libbase.so")

    def test_a_programs_origin_follows_links_and_a_librarys_does_not(self):
        base = self.copies("libbase.so", "real/lib", "linked/lib")
        top = self.library("real/libtop.so", "", base, run_path("$ORIGIN/lib"))
        (self.folder / "linked/libtop.so").symlink_to(top)
        app = self.program("bin/app", MAIN, top, run_path("$ORIGIN/../linked"))
        (self.folder / "link").symlink_to(app)
        self.check(self.folder / "link", "linked/lib/libbase.so")

    def test_a_file_without_sections(self):
        base = self.copies("libbase.so", "lib")
        app = self.program("app", MAIN, base, run_path("$ORIGIN/lib"))
        for file in [base, app]:
            data = bytearray(file.read_bytes())
            data[40:48] = b"\xff" * 8
            file.write_bytes(data)
        self.check(app, "lib/libbase.so")
