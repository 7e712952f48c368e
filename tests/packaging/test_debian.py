"""The Debian package, installed for real but into layers that only this test can see."""

import os
import re
import unittest

from support import BUILD, HERE, ISOLATE, PackageTest, output_of


def package():
    (only,) = BUILD.glob("ferrule_*.deb")
    return only


class Debian(PackageTest):
    def test_it_shares_no_file_with_ucx(self):
        listing = output_of("dpkg-deb", "--contents", package()).splitlines()
        ours = {line.split()[5][1:] for line in listing if not line.startswith("d")}
        theirs = output_of("dpkg", "--listfiles", "libucx0", "libucx-dev", "ucx-utils").split()
        self.assertIn("/usr/bin/ferrule", ours)
        self.assertEqual(ours & set(theirs), set())

    @unittest.skipUnless(os.geteuid() == 0, "dpkg needs root")
    def test_it_installs_beside_ucx_and_runs(self):
        script = f"""
            dpkg --install {package()} >/dev/null
            ferrule perf --pair -t tag_lat -n 1000 --verify -v -X
            ferrule info --libdir
            ldd "$(command -v ucx_info)" | grep libucp
            dpkg --remove ferrule >/dev/null
            ! ls -d /usr/*/ferrule 2>/dev/null
        """
        path = "/usr/sbin:/usr/bin:/sbin:/bin"
        output = self.call(ISOLATE, HERE / "on-layers.sh", "sh", "-ec", script, PATH=path)
        self.assertIn("posix", output)
        self.assertIn("\n/usr/lib/ferrule\n", output)
        self.assertRegex(output, r"libucp.so.0 => (/usr)?/lib/\w+-linux-gnu/libucp")


class Unpacked(PackageTest):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        output_of("dpkg-deb", "--extract", package(), cls.folder / "a root")
        cls.prefix = cls.folder / "a root/usr"
        cls.ferrule = cls.prefix / "bin/ferrule"

    def subcommands(self):
        return re.findall(r"(?m)^  (\w+) ", self.call(self.ferrule, "--help"))

    def options(self, subcommand):
        return re.findall(r"(?m)^  (-[-\w]+)", self.call(self.ferrule, subcommand, "--help"))

    def complete(self, *words):
        script = f"""
            . "$0/share/bash-completion/completions/ferrule"
            COMP_WORDS=(ferrule "$@") COMP_CWORD={len(words)}
            _ferrule "$0/bin/ferrule"
            echo "${{COMPREPLY[@]}}"
        """
        return self.call("bash", "-c", script, self.prefix, *words).split()

    def test_it_runs_from_anywhere(self):
        self.check_tools(self.prefix)

    def test_it_has_a_folder_for_with_ucx(self):
        self.check_ucx_prefix(self.prefix)

    def test_every_option_has_its_entry_in_a_manual_page(self):
        overview = (self.prefix / "share/man/man1/ferrule.1").read_text().replace("\\-", "-")
        for name in self.subcommands():
            self.assertIn(f"ferrule-{name}(1)", overview)
            page = (self.prefix / f"share/man/man1/ferrule-{name}.1").read_text()
            for option in self.options(name):
                self.assertIn(f".TP\n\\fB\\&{option}", page.replace("\\-", "-"))

    def test_completion(self):
        self.assertEqual(self.complete("pe"), ["perf"])
        self.assertEqual(self.complete("perf", "-t", "tag_s"), ["tag_sync_lat", "tag_sync_bw"])
        self.assertEqual(self.complete("ins"), ["inspect"])
        self.assertEqual(self.complete("t"), ["top"])
        self.assertEqual(self.complete("inspect", "--pr"), ["--prometheus"])
        self.assertIn("--pair", self.complete("perf", "--"))
        self.assertIn("mkdir", self.complete("run", "mkd"))
        for name in self.subcommands():
            self.assertLessEqual(set(self.options(name)), set(self.complete(name, "-")))
