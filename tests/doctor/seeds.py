"""Writes small, sound files of each kind that the doctor reads, for the fuzzer to start from."""

import struct
import subprocess
import sys
import zipfile
from pathlib import Path

SOURCE = """
#include <dlfcn.h>
#include <stdio.h>
void ucp_get_version(unsigned *a, unsigned *b) { *a = 1; *b = 22; }
int main(void) { return !dlopen("madvise", 2) + !stdout; }
"""
SMALL = ["-O2", "-s", "-Wl,-z,noseparate-code,-z,norelro,--build-id=none"]
SHAPES = {
    "library": ["-shared", "-fPIC", "-Wl,-soname,liba.so.1,--default-symver,-rpath,$ORIGIN"],
    "program": ["-no-pie", "-Wl,--hash-style=sysv,--disable-new-dtags,-rpath,/a"],
    "eager": ["-fno-plt", "-Wl,-z,now"],
}

folder = Path(sys.argv[1])
folder.mkdir(exist_ok=True)
for name, options in SHAPES.items():
    command = ["gcc", "-x", "c", "-", *SMALL, *options, "-o", folder / name, "-ldl"]
    subprocess.run(command, input=SOURCE, text=True, check=True)

for method in [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED]:
    with zipfile.ZipFile(folder / f"wheel-{method}", "w", method) as wheel:
        wheel.writestr("a-1.dist-info/METADATA", "Name: a\nRequires-Dist: b\n")
        with wheel.open("a/liba.so", "w", force_zip64=bool(method)) as member:
            member.write((folder / "library").read_bytes())

cache = (
    b"glibc-ld.so.cache1.1" + struct.pack("<I24x4IQ", 1, 0x303, 77, 72, 0, 0) + b"/lib/liba.so\0"
)
(folder / "cache").write_bytes(cache)
(folder / "old-cache").write_bytes(b"ld.so-1.7.0\0" + bytes(4) + cache)

(folder / "record").write_text('a/liba.so,sha256=0,1\n"a,""b""/c.py",,\n../../../bin/a,,\n')
(folder / "metadata").write_text("Requires-Dist: b>=1\nRequires-Dist: c; extra == 'd'\n\nText\n")
(folder / "module").write_text("from . import (a,  # b\n c)\ntry:\n    import d, \\\n e\n")
