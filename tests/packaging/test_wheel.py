"""The wheel as a file, and as an installed tree that is moved and patched."""

import re
import shutil
import subprocess
import unittest
import zipfile

from support import (
    PRINT_MAPPED,
    ROOT,
    PackageTest,
    cached_venv,
    make_venv,
    output_of,
    site_of,
    wheel,
)

LOAD = f"import ferrule; ferrule.load_library(); {PRINT_MAPPED}"
LIBC = output_of("cc", "-print-file-name=libc.so.6")


def elf_files(prefix):
    files = [file for file in prefix.rglob("*") if file.is_file()]
    return [file for file in files if file.read_bytes().startswith(b"\x7fELF")]


class File(unittest.TestCase):
    def test_name_and_size(self):
        self.assertRegex(wheel().name, r"^ferrule-[\d.]+-py3-none-manylinux_2_28_\w+\.whl$")
        self.assertLess(wheel().stat().st_size, 2 << 20)

    def test_contents(self):
        with zipfile.ZipFile(wheel()) as archive:
            names = archive.namelist()
            (metadata,) = [archive.read(name) for name in names if name.endswith("/METADATA")]
        self.assertNotIn(b"Requires-Dist", metadata)
        for name in [
            *(f"lib/ferrule/modules/ferrule_{module}.so" for module in ["cuda", "ofi", "pmix"]),
            *("lib/pkgconfig/ferrule.pc", "lib/cmake/Ferrule/FerruleConfig.cmake", "py.typed"),
            *("include/ferrule/ucp/api/ucp.h", "lib/ferrule/libucp.so.0", "bin/ferrule"),
        ]:
            self.assertIn(f"ferrule/{name}", names)
        self.assertEqual([name for name in names if not name.startswith("ferrule")], [])
        self.assertNotRegex("\n".join(names), r"libfabric|libpmix|libcuda")
        bundled = re.findall(r"(?m)^ferrule\.libs/lib([a-z]+)", "\n".join(names))
        self.assertEqual(sorted(bundled), ["elf", "jansson", "minizip", "zstd"])
        for library in bundled:
            self.assertRegex("\n".join(names), rf"licenses/{library}\w*/(COPYING|LICENSE)")


class Moved(PackageTest):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.venv = make_venv(cls.folder / "first", wheel()).rename(cls.folder / "new place")
        cls.prefix = site_of(cls.venv) / "ferrule"

    def check_everything(self, venv):
        prefix = site_of(venv) / "ferrule"
        mapped = self.call(venv / "bin/python", "-c", LOAD).splitlines()
        self.assertEqual(len(mapped), 5)
        self.assertEqual([path for path in mapped if not path.startswith(str(prefix))], [])
        self.check_tools(prefix)
        for command in [[venv / "bin/ferrule"], [venv / "bin/python", "-m", "ferrule"]]:
            self.assertEqual(self.call(*command, "info", "--libdir"), f"{prefix}/lib/ferrule\n")

    def test_it_loads_and_every_tool_runs(self):
        self.check_everything(self.venv)

    def test_it_has_a_folder_for_with_ucx(self):
        self.check_ucx_prefix(self.prefix)

    def test_no_run_path_leads_outside(self):
        for file in elf_files(self.prefix):
            paths = [
                line for line in output_of("readelf", "-d", file).splitlines() if "PATH" in line
            ]
            for line in paths:
                self.assertRegex(line, r"\[\$ORIGIN[^:]*(:\$ORIGIN[^:]*)*\]", file)

    def test_the_command_does_not_inherit_pythons_ignored_signals(self):
        python = [self.venv / "bin/python", "-m", "ferrule"]
        ignored = ["grep", "SigIgn", "/proc/self/status"]
        self.assertEqual(self.call(*python, "run", *ignored), self.call(*ignored))

    def check_after_patchelf(self, version):
        """As a repair would, this gives a needed library a longer name, found by a new run path."""
        patchelf = cached_venv(f"patchelf-{version}", f"patchelf=={version}") / "bin/patchelf"
        venv = shutil.copytree(self.venv, self.folder / f"patched by {version}", symlinks=True)
        prefix = site_of(venv) / "ferrule"
        bundled = prefix / "a-folder-of-bundled-libraries"
        bundled.mkdir()
        files = elf_files(prefix)
        self.assertGreater(len(files), 10)
        (bundled / "libc-0123abcd.so.6").symlink_to(LIBC)
        for file in files:
            up = "../" * (len(file.relative_to(prefix).parts) - 1)
            run_path = f"$ORIGIN/{up}{bundled.name}:$ORIGIN/{up}lib/ferrule"
            run_path += f":$ORIGIN/{up}../ferrule.libs"
            for change in [
                ["--replace-needed", "libc.so.6", "libc-0123abcd.so.6"],
                ["--remove-rpath"],
                ["--force-rpath", "--set-rpath", run_path],
            ]:
                subprocess.run([patchelf, *change, file], check=True)
        self.assertIn("libc-0123abcd", output_of("readelf", "-d", prefix / "bin/ferrule"))
        self.check_everything(venv)

    def test_after_patchelf_0_17_2(self):
        self.check_after_patchelf("0.17.2.4")

    def test_after_the_current_patchelf(self):
        self.check_after_patchelf("0.19.3.0")


class FromSource(PackageTest):
    @unittest.skipUnless((ROOT / ".git").exists(), "this is not a git checkout")
    def test_a_git_url_builds_and_says_what_it_leaves_out(self):
        venv = make_venv(self.folder / "venv", "--no-deps", wheel())
        pip = [cached_venv("pip", "pip>=23") / "bin/python", "-m", "pip"]
        install = ["--python", venv / "bin/python", "install", "--verbose", "--force-reinstall"]
        without = ["--config-settings", "cmake.define.CMAKE_DISABLE_FIND_PACKAGE_PkgConfig=ON"]
        done = subprocess.run(
            [*pip, *install, *without, f"git+file://{ROOT}"], capture_output=True, text=True
        )
        self.assertEqual(done.returncode, 0, done.stderr)
        self.assertIn("Leaving out the pmix module", done.stdout + done.stderr)
        modules = self.call(venv / "bin/ferrule", "info", "--modules")
        self.assertRegex(modules, r"(?m)^pmix +does not load: cannot open")
        self.assertRegex(modules, r"(?m)^ofi +loads")
        self.assertIn(str(venv), self.call(venv / "bin/python", "-c", LOAD))
