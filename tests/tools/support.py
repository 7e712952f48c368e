"""What the tests of the `ferrule` command share."""

import os
import shutil
import subprocess
import tempfile
import unittest
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
BUILD = Path(os.environ["BUILD_DIR"]).resolve()
VERSION = os.environ["PROJECT_VERSION"]
FERRULE = BUILD / "bin/ferrule"
LIBDIR = BUILD / "lib/ferrule"
PROBE = BUILD / "tests/tools/probe"
FOREIGN = BUILD / "tests/tools/foreign"
UNRELATED = FOREIGN / "libunrelated.so.0"
ISOLATE = HERE.parent / "harness/isolate.sh"
COMPANIONS = ["libucs.so.0", "libuct.so.0", "libucm.so.0", "libucs_signal.so.0"]


@dataclass
class Report:
    """What one probe process saw."""

    version: str
    mapped: set[Path]
    variables: dict[str, str]

    @classmethod
    def read(cls, file: Path):
        lines = [line.split(" ", 1) for line in file.read_text().splitlines()]
        return cls(
            version=lines[0][1],
            mapped={Path(text) for kind, text in lines if kind == "mapped"},
            variables=dict(text.split("=", 1) for kind, text in lines if kind == "variable"),
        )

    @property
    def ucx_files(self) -> set[Path]:
        return {path for path in self.mapped if path.name.startswith("libuc")}


class CommandTest(unittest.TestCase):
    """Runs commands in a scratch folder, which is also their home, with a bare environment."""

    def setUp(self):
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.folder = Path(scratch.name).resolve()

    def call(self, *command, status=0, stdout=subprocess.PIPE, **variables):
        base = {"PATH": os.environ["PATH"], "HOME": self.folder, "TMPDIR": self.folder}
        result = subprocess.run(
            command,
            env=base | variables,
            cwd=self.folder,
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=subprocess.PIPE,
            text=True,
            timeout=60,
        )
        self.assertEqual(result.returncode, status, result.stderr)
        return result

    def reports(self, *command, **variables) -> list[Report]:
        self.assertNotIn("ld.so", self.call(*command, **variables).stderr)
        reports = []
        for file in self.folder.glob("*.report"):
            reports.append(Report.read(file))
            file.unlink()
        return reports

    def report(self, *command, **variables) -> Report:
        (only,) = self.reports(*command, **variables)
        return only

    def install(self, name: str) -> Path:
        prefix = self.folder / name
        shutil.copytree(LIBDIR, prefix / "lib/ferrule", symlinks=True)
        (prefix / "bin").mkdir()
        shutil.copy(FERRULE, prefix / "bin")
        return prefix

    def need_namespaces(self):
        attempt = subprocess.run([ISOLATE, "true"], capture_output=True, text=True)
        if attempt.returncode != 0:
            self.skipTest(f"cannot make namespaces: {attempt.stderr.strip()}")

    def assert_on_ferrule(self, report: Report, prefix=BUILD):
        self.assertEqual(report.version, "1.22.0")
        expected = {prefix / "lib/ferrule" / name for name in ["libucp.so.0", *COMPANIONS]}
        self.assertEqual(report.ucx_files, expected)

    def assert_ucp_only(self, report: Report):
        self.assertEqual(report.version, "1.22.0")
        expected = {LIBDIR / "libucp.so.0", *(FOREIGN / name for name in COMPANIONS)}
        self.assertEqual(report.ucx_files, expected)
