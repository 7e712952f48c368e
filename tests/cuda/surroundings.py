"""What the scripts share: the build, the driver to use, and copies of the libraries to damage."""

import os
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

BUILD = Path(os.environ["BUILD_DIR"])
FAKE_DRIVER = Path(os.environ["FAKE_DRIVER"])
HAS_DRIVER = os.path.exists("/dev/nvidiactl")
HAS_GPU = os.access("/dev/nvidia-uvm", os.R_OK | os.W_OK)

# With these variables, opening libcuda.so.1 gives a driver that has a device.
WITH_DRIVER = {} if HAS_GPU else {"LD_LIBRARY_PATH": str(FAKE_DRIVER.parent)}

ENV = {k: v for k, v in os.environ.items() if not k.startswith(("UCX_", "FERRULE_"))}
ENV["UCX_NET_DEVICES"] = "lo"


class Case(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def call(self, *command, status=0, **variables):
        result = subprocess.run(
            command,
            env={**ENV, **variables},
            cwd=self.folder,
            capture_output=True,
            text=True,
            timeout=240,
        )
        self.assertEqual(result.returncode, status, result.stdout + result.stderr)
        return result

    def copy_installation(self):
        """Returns the folder of the copied libraries."""
        for part in ("bin", "lib"):
            shutil.copytree(BUILD / part, self.folder / part, symlinks=True)
        return self.folder / "lib/ferrule"
