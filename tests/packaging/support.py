"""What the tests of the wheel and the Debian package share. They run far from the checkout."""

import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
BUILD = Path(os.environ["FERRULE_BUILD_DIR"]).resolve()
ISOLATE = ROOT / "tests/harness/isolate.sh"

sys.path.append(str(ROOT / "tests/clients"))
from installs import CACHE, output_of  # noqa: E402

SYSTEM_UCP = Path(output_of("cc", "-print-file-name=libucp.so.0")).resolve()

# A line of Python that prints the UCX libraries in its process.
PRINT_MAPPED = (
    "print(*sorted({line.split(None, 5)[5].strip() for line in open('/proc/self/maps')"
    " if '/libuc' in line}), sep='\\n')"
)


def wheel() -> Path:
    (only,) = (BUILD / "wheel").glob("*.whl")
    return only


def cached_venv(name: str, *packages: str) -> Path:
    output_of(ROOT / "scripts/venv.sh", CACHE / "venv" / name, *packages)
    return CACHE / "venv" / name


def site_of(venv: Path) -> Path:
    (site,) = venv.glob("lib/python*/site-packages")
    return site


def make_venv(folder: Path, *requirements) -> Path:
    """A fresh environment. Another's pip fills it, which saves installing pip in each."""
    tools = cached_venv("pip", "pip>=23")
    output_of(tools / "bin/python", "-m", "venv", "--without-pip", folder)
    pip = [tools / "bin/python", "-m", "pip", "--python", folder / "bin/python"]
    subprocess.run([*pip, "install", "--quiet", *requirements], check=True, cwd="/")
    return folder


class PackageTest(unittest.TestCase):
    """Runs commands in a scratch folder, with a bare environment."""

    @classmethod
    def setUpClass(cls):
        scratch = tempfile.TemporaryDirectory(prefix="ferrule-package-")
        cls.addClassCleanup(scratch.cleanup)
        cls.folder = Path(scratch.name).resolve()

    def attempt(self, *command, **variables) -> subprocess.CompletedProcess:
        return subprocess.run(
            command,
            env={"PATH": "/usr/bin:/bin", "HOME": self.folder} | variables,
            cwd=self.folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=300,
        )

    def call(self, *command, **variables) -> str:
        """The output of a command that must succeed, and say nothing on standard error."""
        done = self.attempt(*command, **variables)
        self.assertEqual((done.returncode, done.stderr), (0, ""), f"{command}\n{done.stdout}")
        return done.stdout

    def check_ucx_prefix(self, prefix: Path):
        """A program builds with the flags that docs/linking.md gives to an MPI's configure."""
        folder = self.call(prefix / "bin/ferrule", "info", "--ucx-prefix").rstrip("\n")
        self.assertTrue(Path(folder, "include/uct/api/version.h").is_file())
        flags = [f"-I{folder}/include", f"-L{folder}/lib", f"-Wl,-rpath,{prefix}/lib/ferrule"]
        source = ROOT / "tests/install/client/devices.c"
        self.call("cc", source, *flags, "-lucp", "-lucs", "-o", "devices")
        self.assertEqual(
            self.call("./devices"), f"0 components\n{prefix}/lib/ferrule/libucp.so.0\n"
        )

    def check_tools(self, prefix: Path):
        """Every program of an installed tree runs, on that tree's own engine."""
        ferrule, tools = prefix / "bin/ferrule", prefix / "lib/ferrule/bin"
        self.assertIn(f"Loaded:     {prefix}/lib/ferrule/libucp", self.call(ferrule, "info"))
        self.assertNotIn("does not load", self.call(ferrule, "info", "--modules"))
        self.assertIn(": 0 errors", self.call(ferrule, "doctor"))
        stored = ROOT / "tests/inspect/report-version-1.json"
        self.assertIn("rank 1", self.call(ferrule, "inspect", "--patience", "600", stored))
        self.assertIn("1.22.0", self.call(tools / "ucx_info", "-v"))
        theirs = self.folder / "theirs/ucx_info"  # what Ferrule's refuses goes to UCX's own
        theirs.parent.mkdir(exist_ok=True)
        theirs.write_text('#!/bin/sh\necho "theirs: $*"\n')
        theirs.chmod(0o755)
        done = self.attempt(ferrule, "run", "ucx_info", "-b", PATH=f"{theirs.parent}:/usr/bin:/bin")
        self.assertEqual((done.returncode, done.stdout), (0, "theirs: -b\n"), done.stderr)
        measure = ["--pair", "-t", "tag_bw", "-s", "64K", "-n", "200", "--verify", "-v", "-X"]
        self.assertIn("posix", self.call(ISOLATE, tools / "ucx_perftest", *measure))
        fabric = {"UCX_TLS": "ofi", "FI_PROVIDER": "tcp"}
        self.assertIn("ofi", self.call(ISOLATE, ferrule, "perf", *measure, **fabric))
        self.assertIn("posix", self.call(ISOLATE, ferrule, "run", "ucx_perftest", *measure))
