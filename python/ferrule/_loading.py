"""Loading the libraries, so that whatever asks for UCX afterwards gets them.

The first library loaded under a soname answers every later request for that name, whatever the
run path of the one who asks. So it is enough to be first, and nothing need be made global.
"""

from __future__ import annotations

import ctypes
import os
import re
import threading

from . import _children, _libucx
from ._paths import LIBRARY_DIR

SONAMES = ["libucp.so.0", "libucs.so.0", "libuct.so.0", "libucm.so.0", "libucs_signal.so.0"]

# auditwheel renames what it bundles, as in libucp-0123abcd.so.0.0.0.
UCX_FILE = re.compile(r"lib(ucp|ucs|uct|ucm|ucs_signal)(-[0-9a-f]{8})?\.so(\..*)?")

_lock = threading.Lock()
_handles: list[ctypes.CDLL] = []


class LibraryConflictError(ImportError):
    """Another UCX is already in the process. Its file is in the attribute ``path``."""


class _LoadedObject(ctypes.Structure):
    """The start of the loader's `struct dl_phdr_info`."""

    _fields_ = [("address", ctypes.c_void_p), ("name", ctypes.c_char_p)]


def _loaded_ucx_files() -> list[str]:
    """Asks the loader rather than /proc, which a container may hide."""
    names: list[str] = []

    def visit(loaded: ctypes._Pointer[_LoadedObject], size: int, argument: int) -> int:
        names.append(os.fsdecode(loaded.contents.name or b""))
        return 0

    visitor = ctypes.CFUNCTYPE(
        ctypes.c_int, ctypes.POINTER(_LoadedObject), ctypes.c_size_t, ctypes.c_void_p
    )
    # PyDLL keeps the interpreter's lock. Waiting for it while holding the loader's could deadlock.
    ctypes.PyDLL(None).dl_iterate_phdr(visitor(visit), None)
    return [name for name in names if UCX_FILE.fullmatch(os.path.basename(name))]


def _is_ours(path: str) -> bool:
    try:
        return os.path.samefile(path, LIBRARY_DIR / os.path.basename(path))
    except OSError:
        return False


def _refuse_to_mix() -> None:
    loaded = _loaded_ucx_files()
    engines = [path for path in loaded if os.path.basename(path).startswith("libucp")]
    # Our engine beside UCX's other libraries is what `ferrule run --ucp-only` is for.
    suspects = engines or loaded
    for path in suspects:
        if not _is_ours(path):
            raise LibraryConflictError(
                f"cannot load Ferrule: {path} is already in this process, and the two must not be "
                "mixed. Call ferrule.load_library() before importing whatever loaded it, or start "
                "the program with `ferrule run`.",
                name="ferrule",
                path=path,
            )


def _open_own() -> list[ctypes.CDLL]:
    _refuse_to_mix()
    taken = {os.path.basename(path) for path in _loaded_ucx_files()}
    return [
        ctypes.CDLL(name if name in taken else str(LIBRARY_DIR / name), ctypes.RTLD_LOCAL)
        for name in SONAMES
    ]


def _open_system() -> list[ctypes.CDLL]:
    try:
        return [ctypes.CDLL(SONAMES[0], ctypes.RTLD_LOCAL)]
    except OSError:
        return []


def load_library(*, prefer_system: bool | None = None) -> ctypes.CDLL:
    """Loads this package's libraries in the place of UCX's, and returns the handle of libucp.

    From then on, ``libucx.load_library()`` brings in no second copy, and Python processes that
    this one starts load the same library. The libraries are opened with ``RTLD_LOCAL``. Calling
    again, from any thread, returns the same handle.

    Args:
        prefer_system: Use the ``libucp.so.0`` that the system's loader finds, if there is one.
            The default is true only if ``FERRULE_PYTHON`` is ``system``.

    Raises:
        LibraryConflictError: Another UCX, or another copy of Ferrule, is already loaded.
    """
    if prefer_system is None:
        prefer_system = os.environ.get(_children.VARIABLE) == "system"
    with _lock:
        if not _handles:
            system = _open_system() if prefer_system else []
            handles = system or _open_own()
            _libucx.stand_in(handles)
            _children.pass_on(system=bool(system))
            _handles.extend(handles)
        return _handles[0]


def _renew_lock() -> None:
    """Whichever thread held it does not exist in a forked child."""
    global _lock
    _lock = threading.Lock()


os.register_at_fork(after_in_child=_renew_lock)
