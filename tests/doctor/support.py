"""Building fixtures, running them, and asking the doctor about them."""

import csv
import json
import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

FERRULE = Path(os.environ["BUILD_DIR"]).resolve() / "bin/ferrule"
LIBRARIES = FERRULE.parents[1] / "lib/ferrule"
SITE = "lib/python3.11/site-packages"
RPATH = "-Wl,--disable-new-dtags"
PLAIN_BUILD = unittest.skipIf(
    b"__asan_" in (LIBRARIES / "libucp.so.0").read_bytes(),
    "a sanitized Ferrule does not load into the fixtures",
)


def run_path(*folders):
    return f"-Wl,--enable-new-dtags,-rpath,{':'.join(folders)}"


class DoctorTest(unittest.TestCase):
    def setUp(self):
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        # A level down, so that the surroundings of a single file are only the test's.
        self.folder = Path(scratch.name).resolve() / "a/b"
        self.folder.mkdir(parents=True)

    def program(self, name, source, *options) -> Path:
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        command = ["gcc", "-w", "-O2", "-x", "c", "-", "-x", "none", "-Wl,--no-as-needed"]
        command += ["-Wl,--allow-shlib-undefined", *options, "-o", path]
        subprocess.run(command, input=source, text=True, check=True, cwd=self.folder)
        return path

    def library(self, name, source, *options) -> Path:
        soname = f"-Wl,-soname,{Path(name).name}"
        return self.program(name, source, "-shared", "-fPIC", soname, *options)

    def execute(self, *command, **variables) -> subprocess.CompletedProcess:
        return subprocess.run(
            command,
            env={"PATH": os.environ["PATH"]} | variables,
            cwd=self.folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=120,
        )

    def doctor(self, *arguments, **variables) -> dict:
        done = self.execute(FERRULE, "doctor", "--json", *arguments, **variables)
        self.assertIn(done.returncode, [0, 1, 2], done.stderr)
        return json.loads(done.stdout) | {"status": done.returncode, "stderr": done.stderr}

    def assert_healthy(self, target, *command, **variables):
        self.assertEqual(self.execute(*(command or [target]), **variables).returncode, 0)
        report = self.doctor("--strict", target, **variables)
        self.assertEqual((report["status"], report["findings"]), (0, []))

    def assert_broken(self, kind, severity, target, *command, **variables) -> dict:
        """It really fails, and the doctor says why. Returns that finding."""
        self.assertNotEqual(self.execute(*(command or [target]), **variables).returncode, 0)
        report = self.doctor(target, **variables)
        found = [finding for finding in report["findings"] if finding["kind"] == kind]
        self.assertEqual([finding["severity"] for finding in found], [severity], report)
        self.assertEqual(report["status"], int(report["errors"] > 0))
        self.assertEqual(self.doctor("--strict", target, **variables)["status"], 1)
        self.assertTrue(found[0]["consequence"] and found[0]["cure"] and found[0]["chain"])
        return found[0]

    def paste(self, command, **variables) -> subprocess.CompletedProcess:
        return self.execute("bash", "-c", command, **variables)


class EnvironmentTest(DoctorTest):
    """The folder is a virtual environment."""

    def setUp(self):
        super().setUp()
        self.site = self.folder / SITE
        self.site.mkdir(parents=True)
        self.python = self.folder / "bin/python3"
        self.python.parent.mkdir()
        self.python.symlink_to(sys.executable)
        self.recorded = {self.python}

    def write(self, name, text):
        (self.site / name).parent.mkdir(parents=True, exist_ok=True)
        (self.site / name).write_text(text)

    def extension(self, name, call, *options) -> Path:
        source = f"int {call}(); int PyInit_{Path(name).name}(void) {{ return {call}(); }}"
        return self.library(f"{SITE}/{name}.abi3.so", source, *options)

    def absent_library(self, name) -> Path:
        """One to link with, where neither the loader nor the doctor will look."""
        return self.library(f"../elsewhere/{name}", "int outside(void) { return 0; }")

    def record(self, name, *requirements) -> Path:
        """Makes a package of every file that is not yet in one."""
        info = f"{name}-1.0.dist-info"
        self.write(f"{info}/METADATA", "".join(f"Requires-Dist: {one}\n" for one in requirements))
        files = {path for path in self.folder.rglob("*") if path.is_file()} - self.recorded
        self.recorded |= files | {self.site / info / "RECORD"}
        with open(self.site / info / "RECORD", "w", newline="") as record:
            rows = [(os.path.relpath(path, self.site), "", "") for path in sorted(files)]
            csv.writer(record).writerows(rows)
        return self.site / info

    def loads(self, *libraries, **variables) -> bool:
        code = "import ctypes, sys; [ctypes.CDLL(path) for path in sys.argv[1:]]"
        return self.execute(self.python, "-c", code, *libraries, **variables).returncode == 0

    def text(self, *arguments, **variables) -> list[str]:
        done = self.execute(FERRULE, "doctor", *arguments, self.folder, **variables)
        return done.stdout.splitlines()

    def shown(self, **variables) -> list[dict]:
        findings = self.doctor(self.folder, **variables)["findings"]
        return [finding for finding in findings if finding["severity"] != "note"]
