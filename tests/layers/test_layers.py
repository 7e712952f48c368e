"""The engine keeps to the layers of docs/design.md."""

import re
import unittest
from pathlib import Path

SRC = Path(__file__).resolve().parents[2] / "src"
LAYERS = ["base", "mem", "transport", "channel", "worker", "proto", "api"]  # from the bottom
CLIENTS = ["bootstrap", "companions"]  # these use base/, the public headers and this:
CONFIG = "api/config.h"

INCLUDE = re.compile(r'^#include "(.+)"', re.MULTILINE)
INSIDE_A_TRANSPORT = re.compile(r"transport/(\w+/|transport\.h|framing\.h)")
A_VENDOR = re.compile(r"cuda|nvidia", re.IGNORECASE)


def faults_in(name, text):
    layer = name.split("/")[0]
    if layer not in LAYERS + CLIENTS:
        yield f"{name} is in no layer"
        return
    below = ["base"] if layer in CLIENTS else LAYERS[: LAYERS.index(layer)]
    for header in INCLUDE.findall(text):
        allowed = header.split("/")[0] in [layer, *below] or (layer in CLIENTS and header == CONFIG)
        if not allowed:
            yield f"{name} includes {header}, which is not below it"
        exempt = layer == "transport" or name == "channel/short_path.h"
        if INSIDE_A_TRANSPORT.match(header) and not exempt:
            yield f"{name} includes {header}, which is for transports"
    if "mem" in below and A_VENDOR.search(text):
        yield f"{name} names a kind of device memory"


class Layers(unittest.TestCase):
    def test_the_engine(self):
        sources = sorted(SRC.rglob("*.[ch]"))
        self.assertGreater(len(sources), 100)
        faults = [f for s in sources for f in faults_in(str(s.relative_to(SRC)), s.read_text())]
        self.assertEqual(faults, [])

    def test_each_kind_of_fault_is_found(self):
        for name, text in [
            ("channel/send.c", '#include "worker/worker.h"'),
            ("bootstrap/job.c", '#include "api/call.h"'),
            ("proto/tag.c", '#include "transport/shm/ring.h"'),
            ("worker/worker.h", '#include "transport/transport.h"'),
            ("transport/link.c", "UCS_MEMORY_TYPE_CUDA"),
            ("core/conn.c", ""),
        ]:
            with self.subTest(name):
                self.assertEqual(len(list(faults_in(name, text))), 1)


if __name__ == "__main__":
    unittest.main()
