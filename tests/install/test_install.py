"""Installs the build, moves it to a path with a space, and uses it there as a user would."""

import os
import re
import shlex
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

CLIENT = Path(__file__).resolve().parent / "client"
BUILD_DIR, CMAKE, CC, VERSION = (os.environ[v] for v in ("BUILD_DIR", "CMAKE", "CC", "VERSION"))
SANITIZE = [f"-fsanitize={os.environ['SANITIZE']}"] if os.environ["SANITIZE"] else []
LIBRARIES = ["ucp", "ucs", "uct", "ucm", "ucs_signal"]


def run(*command, **variables):
    environment = {k: v for k, v in os.environ.items() if k not in ("LD_LIBRARY_PATH", "DESTDIR")}
    environment.update(variables, UCX_TLS="self")
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    if done.returncode:
        raise AssertionError(f"{command} gave {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout


class MovedInstallation(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.scratch = Path(tempfile.mkdtemp(prefix="ferrule-install-")).resolve()
        cls.addClassCleanup(shutil.rmtree, cls.scratch)
        run(CMAKE, "--install", BUILD_DIR, "--prefix", cls.scratch / "first")
        cls.prefix = cls.scratch / "moved here"
        (cls.scratch / "first").rename(cls.prefix)
        cls.libdir = cls.prefix / "lib/ferrule"

    def assert_runs_on_ferrule(self, client):
        message, library = run(client).splitlines()
        self.assertEqual(message, "hello")
        self.assertEqual(Path(library).resolve(), (self.libdir / "libucp.so.0").resolve())

    def build_with_pkg_config(self, package, version, folder):
        client = self.scratch / f"pkg-config-{package}"
        query = ("pkg-config", "--cflags", "--libs", f"{package} = {version}")
        flags = shlex.split(run(*query, PKG_CONFIG_PATH=str(folder)))
        run(CC, *SANITIZE, CLIENT / "client.c", "-o", client, *flags)
        return client

    def build_with_cmake(self, package, version, folder):
        build = self.scratch / f"cmake-{package}"
        options = [f"-DPACKAGE={package}", f"-DWANTED={version}", f"-DCMAKE_PREFIX_PATH={folder}"]
        run(CMAKE, "-S", CLIENT, "-B", build, *options, CFLAGS=" ".join(SANITIZE))
        run(CMAKE, "--build", build)
        return build / "client"

    def test_pkg_config_finds_ferrule(self):
        folder = self.prefix / "lib/pkgconfig"
        self.assert_runs_on_ferrule(self.build_with_pkg_config("ferrule", VERSION, folder))

    def test_pkg_config_finds_ucx_in_the_private_folder(self):
        folder = self.libdir / "pkgconfig"
        self.assert_runs_on_ferrule(self.build_with_pkg_config("ucx", "1.22.0", folder))

    def test_cmake_finds_ferrule(self):
        self.assert_runs_on_ferrule(self.build_with_cmake("Ferrule", VERSION, self.prefix))

    def test_cmake_finds_ucx_in_the_private_folder(self):
        self.assert_runs_on_ferrule(self.build_with_cmake("ucx", "1.22", self.libdir))

    def ucx_prefix(self):
        return Path(run(self.prefix / "bin/ferrule", "info", "--ucx-prefix").strip())

    def build_as_configure_does(self, source, *libraries):
        folder, client = self.ucx_prefix(), self.scratch / f"with-ucx-{source}"
        flags = [f"-I{folder}/include", f"-L{folder}/lib", f"-Wl,-rpath,{folder}/lib", *libraries]
        headers = run(CC, "-M", flags[0], CLIENT / f"{source}.c")
        self.assertNotRegex(headers, r"/usr/include/uc[pstm]/")
        run(CC, *SANITIZE, CLIENT / f"{source}.c", "-o", client, *flags)
        return client

    def test_the_ucx_prefix_serves_open_mpis_flags(self):
        client = self.build_as_configure_does("client", "-lucp", "-luct", "-lucm", "-lucs")
        self.assert_runs_on_ferrule(client)

    def test_the_ucx_prefix_serves_mpichs_flags(self):
        said, library = run(self.build_as_configure_does("devices", "-lucp", "-lucs")).splitlines()
        self.assertEqual(said, "0 components")
        self.assertEqual(Path(library).resolve(), self.libdir / "libucp.so.0")

    def test_the_installations_settings_are_read_through_the_ucx_prefix(self):
        client, log = self.build_as_configure_does("client", "-lucp"), self.scratch / "log"
        settings = self.prefix / "etc/ucx/ucx.conf"
        settings.parent.mkdir(parents=True)
        self.addCleanup(shutil.rmtree, self.prefix / "etc")
        settings.write_text(f"UCX_LOG_FILE={log}\nUCC_CLS=basic\nUCX_TSL=self\n")
        run(client)
        [line] = log.read_text().splitlines()  # UCC's own settings draw no warning
        self.assertIn("unknown setting UCX_TSL", line)

    def test_pkg_config_finds_ucx_in_the_ucx_prefix(self):
        folder = self.ucx_prefix() / "lib/pkgconfig"
        self.assert_runs_on_ferrule(self.build_with_pkg_config("ucx", "1.22.0", folder))

    def test_the_uct_version_is_outside_what_open_mpis_btl_accepts(self):
        header = self.ucx_prefix() / "include/uct/api/version.h"
        macros = dict(re.findall(r"UCT_VERNO_(\w+) (\d+)", run(CC, "-E", "-dM", header)))
        self.assertLess(int(macros["MAJOR"]), 1)  # Open MPI 5 builds it from 1.9 on
        self.assertGreater(int(macros["MINOR"]), 8)  # Open MPI 4 builds it up to 1.8

    def test_the_command_finds_the_moved_libraries(self):
        command = self.prefix / "bin/ferrule"
        self.assertIn(VERSION, run(command, "--version"))
        self.assertEqual(Path(run(command, "info", "--libdir").strip()).resolve(), self.libdir)

    def test_each_library_has_its_soname_and_a_link_for_the_linker(self):
        for name in LIBRARIES:
            link = self.libdir / f"lib{name}.so"
            self.assertEqual(link.resolve(strict=True), self.libdir / f"lib{name}.so.0")

    def test_nothing_shadows_ucx_in_a_shared_folder(self):
        shared = ["bin", "include", "lib", "lib/cmake", "lib/pkgconfig"]
        paths = [path for folder in shared for path in (self.prefix / folder).iterdir()]
        self.assertEqual([p for p in paths if p.name.startswith(("uc", "libuc"))], [])

    def test_no_package_file_names_the_build_or_the_first_place(self):
        files = [*self.prefix.rglob("*.pc"), *self.prefix.rglob("*.cmake")]
        self.assertTrue(files)
        for file in files:
            for place in (BUILD_DIR, CLIENT.parents[2], self.scratch):
                self.assertNotIn(f"{place}/", file.read_text(), file)


if __name__ == "__main__":
    unittest.main()
