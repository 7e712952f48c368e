"""A plug-in that leans on its opener's symbols cannot load under RTLD_LOCAL, and without it a
device buffer would crash the program. The module must load, or the send must say why not."""

import sys
from pathlib import Path

from surroundings import BUILD, WITH_DRIVER, Case

CLIENT = Path(__file__).resolve().with_name("local_client.py")
UNSUPPORTED = "-22"


class LocalOpen(Case):
    def client(self, libdir, when):
        return self.call(sys.executable, CLIENT, libdir / "libucp.so.0", when, **WITH_DRIVER)

    def test_device_buffers_are_sent(self):
        for when in ("early", "late"):
            with self.subTest(when):
                result = self.client(BUILD / "lib/ferrule", when)
                self.assertEqual((result.stdout.split(), result.stderr), (["0", "0"], ""))

    def test_a_deleted_module_gives_an_error_that_names_it(self):
        libdir = self.copy_installation()
        module = libdir / "modules/ferrule_cuda.so"
        module.unlink()
        for when in ("early", "late"):
            with self.subTest(when):
                result = self.client(libdir, when)
                self.assertEqual(result.stdout.split(), [UNSUPPORTED] * 2)
                self.assertIn(f"needs Ferrule's cuda module: cannot open {module}", result.stderr)

    def test_the_module_needs_only_the_c_library(self):
        module = BUILD / "lib/ferrule/modules/ferrule_cuda.so"
        imports = self.call("nm", "-D", "--undefined-only", module).stdout.splitlines()
        needed = [line for line in imports if line.split()[0] == "U"]
        self.assertTrue(needed)
        self.assertEqual([line for line in needed if "@GLIBC_" not in line], [])
