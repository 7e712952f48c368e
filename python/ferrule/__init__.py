"""Ferrule, a small and fast library with UCX's UCP interface.

Call :func:`load_library` before importing anything that uses UCX::

    import ferrule
    ferrule.load_library()

    import ucxx  # now runs on Ferrule

Importing this package loads nothing and changes nothing.
"""

from __future__ import annotations

from typing import Any

from ._loading import LibraryConflictError, load_library
from ._paths import COMMAND, LIBRARY_DIR, PREFIX

__all__ = [
    "LibraryConflictError",
    "get_cmake_dir",
    "get_include",
    "get_library_dir",
    "info",
    "load_library",
]


def get_include() -> str:
    """Returns the folder to put on the include path for ``<ucp/api/ucp.h>``."""
    return str(PREFIX / "include/ferrule")


def get_library_dir() -> str:
    """Returns the folder of ``libucp.so.0``, to link with ``-L`` and ``-lucp``."""
    return str(LIBRARY_DIR)


def get_cmake_dir() -> str:
    """Returns the value for ``Ferrule_DIR``, with which ``find_package(Ferrule)`` succeeds."""
    return str(PREFIX / "lib/cmake/Ferrule")


def info() -> dict[str, Any]:
    """Returns what ``ferrule info --json`` prints: the version, the files and the devices.

    It runs that command, and so loads nothing into this process.

    Raises:
        RuntimeError: The command failed, for instance on a bad setting.
    """
    import json
    import subprocess

    done = subprocess.run([COMMAND, "info", "--json"], capture_output=True)
    if done.returncode != 0:
        raise RuntimeError(f"ferrule info failed: {done.stderr.decode(errors='replace').strip()}")
    facts: dict[str, Any] = json.loads(done.stdout.decode(errors="surrogateescape"))
    return facts
