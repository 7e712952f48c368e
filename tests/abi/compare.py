#!/usr/bin/env python3
"""Compares Ferrule's headers with an installed UCX's. Exits 1 if they differ.

Nothing here lists the interface: the names come from the headers, and the compiler ($CC) supplies
the facts about them, through one probe that is built against each side.
"""

from __future__ import annotations

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import declarations
from declarations import Declaration

HERE = Path(__file__).resolve().parent
FERRULE = HERE.parents[1] / "include"

# Ferrule has everything that UCX has in the first group, and a selection from the second.
COMPLETE = [
    "ucp/api/ucp.h",
    "ucp/api/ucp_compat.h",
    "ucp/api/ucp_def.h",
    "ucp/api/ucp_version.h",
    "ucp/api/device/ucp_host.h",
    "ucp/api/parts/*.h",  # Ferrule's arrangement of the above
    "ucs/config/types.h",
    "ucs/memory/memory_type.h",
    "ucs/type/cpu_set.h",
    "ucs/type/status.h",
    "ucs/type/thread_mode.h",
]
PARTIAL = [
    "ucm/api/ucm.h",
    "ucs/debug/log_def.h",
    "ucs/sys/compiler_def.h",
    "ucs/sys/topo/base/topo.h",  # for one type, which Ferrule has in uct.h
    "uct/api/uct.h",
    "uct/api/uct_def.h",
]
# Its numbers differ from UCX's on purpose.
UCT_VERSION = "uct/api/version.h"

# What UCX itself changed between 1.13 and 1.22.
CHANGED_SINCE_1_13 = {
    "UCP_API_MINOR": "the version",
    "UCP_API_VERSION": "the version",
    "UCS_MEMORY_TYPE_LAST": "more kinds of memory",
    "UCS_MEMORY_TYPE_UNKNOWN": "more kinds of memory",
    "UCS_MEMORY_TYPES_CPU_ACCESSIBLE": "more kinds of memory",
    "ucs_config_names_array_t.pad": "renamed to truncated",
}

Fact = tuple[str, str]  # a name, and what was measured about it


class Headers:
    """One side of the comparison."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()
        present = [name for name in COMPLETE + PARTIAL if (self.folder / name).is_file()]
        self.includes = "".join(f"#include <{name}>\n" for name in present)
        self.preprocessed = self.compile(self.includes, "-E", "-dD")

    def compile(self, source: str, *options: str) -> str:
        compiler = shlex.split(os.environ.get("CC", "cc"))
        command = [*compiler, "-w", f"-I{self.folder}", f"-I{HERE}", *options, "-xc", "-"]
        return subprocess.check_output(command, input=source, text=True)

    def declared_in(self, names: Iterable[str]) -> dict[str, Declaration]:
        files = {file.resolve() for name in names for file in self.folder.glob(name)}
        return declarations.read(self.preprocessed, files)

    def measure(self, probe: str) -> dict[Fact, int]:
        with tempfile.TemporaryDirectory() as scratch:
            self.compile(self.includes + probe, "-o", f"{scratch}/probe")
            lines = subprocess.check_output([f"{scratch}/probe"], text=True).splitlines()
        rows = (line.split("\t") for line in lines)
        return {(name, what): int(value) for name, what, value in rows}


def questions(declaration: Declaration) -> Iterator[tuple[str, str]]:
    """Pairs of what to measure and the C expression that measures it."""
    name = subject = declaration.name
    if declaration.kind == "constant":
        yield "value", name
    elif declaration.kind == "layout":
        yield "size", f"sizeof({name})"
        yield "alignment", f"_Alignof({name})"
    elif declaration.kind == "member":
        owner, path = name.split(".", 1)
        subject = f"(({owner} *)0)->{path}"
        yield "offset", f"offsetof({owner}, {path})"
        yield "size", f"sizeof({subject})"
    if declaration.spelling:
        # Pointers are compared because the built-in overlooks the outermost qualifiers.
        expected = declaration.spelling.replace("@", "expected")
        same = f"__builtin_types_compatible_p(expected *, __typeof__({subject}) *)"
        yield "type", f"({{ typedef {expected}; {same}; }})"


def write_probe(shared: Iterable[Declaration]) -> str:
    lines = [
        f'fact("{declaration.name}", "{what}", (long long)({expression}));\n'
        for declaration in shared
        for what, expression in questions(declaration)
    ]
    return f'#include "macros.h"\nint main(void) {{\nuse_macros();\n{"".join(lines)}}}\n'


def allowed_in_older_ucx(name: str, what: str, ours: int, theirs: int) -> bool:
    whole_structure_grew = what == "size" and "." not in name and ours > theirs
    return whole_structure_grew or name in CHANGED_SINCE_1_13


def compare(ferrule: Headers, ucx: Headers, exact: bool) -> tuple[int, list[str]]:
    """Returns how many facts were compared, and the differences."""
    ours = ferrule.declared_in(["uc?/**/*.h"])
    for name in ferrule.declared_in([UCT_VERSION]):
        del ours[name]
    theirs = ucx.declared_in(COMPLETE + PARTIAL)

    required = [n for n in ucx.declared_in(COMPLETE) if exact or n not in CHANGED_SINCE_1_13]
    differences = [f"{name}: missing from Ferrule" for name in required if name not in ours]
    if exact:
        own = ("ferrule_", "FERRULE_")
        extra = (name for name in ours if name not in theirs and not name.startswith(own))
        differences += [f"{name}: not in UCX" for name in extra]

    probe = write_probe(theirs[name] for name in theirs if name in ours)
    our_facts, their_facts = ferrule.measure(probe), ucx.measure(probe)
    for (name, what), their_value in their_facts.items():
        our_value = our_facts[name, what]
        if our_value == their_value:
            continue
        if not exact and allowed_in_older_ucx(name, what, our_value, their_value):
            continue
        if what == "type":
            differences.append(f"{name}: type should be {theirs[name].spelling.replace('@', '_')}")
        else:
            differences.append(f"{name}: {what} is {our_value}, but {their_value} in UCX")
    return len(their_facts), differences


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("include_dir", type=Path, help="the folder that holds UCX's ucp/ and ucs/")
    parser.add_argument("--exact", action="store_true", help="allow no difference, as for UCX 1.22")
    arguments = parser.parse_args()
    if not (arguments.include_dir / COMPLETE[0]).is_file():
        parser.error(f"{arguments.include_dir} has no {COMPLETE[0]}")

    try:
        ucx = Headers(arguments.include_dir)
        count, differences = compare(Headers(FERRULE), ucx, arguments.exact)
    except subprocess.CalledProcessError as error:
        sys.exit(f"compare.py: {error.cmd[0]} failed on the probe")
    for difference in differences:
        print(difference)
    print(f"{count} facts compared with {ucx.folder}: {len(differences)} differences")
    return 1 if differences else 0


if __name__ == "__main__":
    sys.exit(main())
