"""Every module exports one function, imports nothing from the engine, and cannot be unloaded."""

import re
import subprocess
import sys
import unittest
from pathlib import Path

MODULES = sorted(Path(sys.argv.pop(1)).glob("*.so"))


def output_of(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def symbols(module, kind):
    lines = output_of("nm", "-D", kind, module).splitlines()
    return [line.split()[-1] for line in lines if not line.split()[-1].startswith("_")]


class Linking(unittest.TestCase):
    def test_there_are_modules(self):
        self.assertTrue(MODULES)

    def test_one_export(self):
        for module in MODULES:
            with self.subTest(module.name):
                self.assertEqual(symbols(module, "--defined-only"), ["ferrule_module_entry"])

    def test_nothing_from_the_engine(self):
        for module in MODULES:
            with self.subTest(module.name):
                imports = symbols(module, "--undefined-only")
                self.assertEqual([s for s in imports if re.match("uc[pstm]_|fr_|ferrule_", s)], [])
                self.assertNotRegex(output_of("readelf", "-d", module), r"\[libuc[pstm]\.")

    def test_bound_at_once_and_for_good(self):
        for module in MODULES:
            with self.subTest(module.name):
                self.assertRegex(output_of("readelf", "-d", module), "Flags: NOW NODELETE")


if __name__ == "__main__":
    unittest.main()
