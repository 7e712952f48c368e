"""The scripts behind the Makefile, on a machine made to lack things by a bare PATH."""

import shutil

from support import HERE, CommandTest

SCRIPTS = HERE.parents[1] / "scripts"


class Scripts(CommandTest):
    def setUp(self):
        super().setUp()
        self.bin = self.folder / "bin"
        self.bin.mkdir()
        for name in "cat chmod echo env grep id make mkdir rm sort xargs".split():
            (self.bin / name).symlink_to(shutil.which(name))
        self.fake("cc", "")

    def fake(self, name, body):
        (self.bin / name).write_text(f"#!/bin/sh\n{body}\n")
        (self.bin / name).chmod(0o755)

    def script(self, name, *arguments, status=0):
        return self.call(SCRIPTS / name, *arguments, status=status, PATH=self.bin)

    def test_without_apt_the_packages_are_named(self):
        self.assertRegex(self.script("deps.sh", "build", status=1).stderr, ": cmake\n$")

    def test_with_apt_they_are_announced_then_installed_once(self):
        self.fake("sudo", '"$@"')
        self.fake("apt-cache", "echo known")
        self.fake("apt-get", 'echo "apt-get $*"; echo >bin/cmake; chmod +x bin/cmake')
        lines = self.script("deps.sh", "build").stdout.splitlines()
        self.assertEqual(lines[0], "Installing with apt-get: cmake")
        self.assertRegex(lines[-1], "^apt-get install .* cmake$")
        self.assertEqual(self.script("deps.sh", "build").stdout, "")

    def test_without_conda_the_way_to_get_it_is_given(self):
        self.assertIn("micromamba", self.script("conda-env.sh", "openmpi5", status=1).stderr)

    def test_a_conda_environment_is_made_once(self):
        prefix = self.folder / ".cache/ferrule/conda/openmpi5"
        self.fake("mamba", f"mkdir -p '{prefix}'; echo made >>count")
        for _ in range(2):
            self.assertEqual(self.script("conda-env.sh", "openmpi5").stdout, f"{prefix}\n")
        self.assertEqual((self.folder / "count").read_text(), "made\n")
