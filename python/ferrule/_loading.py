"""Loading the libraries, so that whatever asks for UCX afterwards gets them.

The first library loaded under a soname answers every later request for that name, whatever the
run path of the one who asks. So it is enough to be first, and nothing need be made global.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import re
import threading
import warnings
from collections.abc import Callable

from . import _children, _libucx, _renamed
from ._paths import LIBRARY_DIR

SONAMES = ["libucp.so.0", "libucs.so.0", "libuct.so.0", "libucm.so.0", "libucs_signal.so.0"]

# The rule of tools/libraries.h: libucp.so, libucp-0123abcd.so.0.0.0, libucp-nixl.so.0 and the like.
UCX_FILE = re.compile(r"lib(ucp|ucs|uct|ucm|ucs_signal)((-[0-9a-f]{8})?\.so|(-.*)?\.so\.0.*)")

_lock = threading.Lock()
_handles: list[ctypes.CDLL] = []
_preferred_system = False


class LibraryConflictError(ImportError):
    """Another UCX is already in the process. Its file is in the attribute ``path``."""


def _open_if_loaded(soname: str) -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL(soname, os.RTLD_NOLOAD | ctypes.RTLD_LOCAL)
    except OSError:
        return None


def _path_of(library: ctypes.CDLL) -> str:
    """A handle points to the loader's `struct link_map`, whose second word is the file's name."""
    return os.fsdecode(ctypes.cast(library._handle, ctypes.POINTER(ctypes.c_char_p))[1])


def _loaded_ucx_files() -> list[str]:
    """dl_iterate_phdr() would run Python under the loader's lock, which can deadlock."""
    paths = [_path_of(library) for library in map(_open_if_loaded, SONAMES) if library]
    # This finds renamed and second copies too, unless a container hides it.
    with contextlib.suppress(OSError), open("/proc/self/maps", "rb") as maps:
        paths += [os.fsdecode(line.split(None, 5)[-1].rstrip(b"\n")) for line in maps]
    return [path for path in dict.fromkeys(paths) if UCX_FILE.fullmatch(os.path.basename(path))]


def _is_same(path: str, other: str | os.PathLike[str]) -> bool:
    try:
        return os.path.samefile(path, other)
    except OSError:
        return False


def _refuse_to_mix(is_wanted: Callable[[str], bool]) -> None:
    loaded = _loaded_ucx_files()
    engines = [path for path in loaded if os.path.basename(path).startswith("libucp")]
    # Our engine beside UCX's other libraries is what `ferrule run --ucp-only` is for.
    for path in engines or loaded:
        if not is_wanted(path):
            raise LibraryConflictError(
                f"cannot load Ferrule: {path} is already in this process, and the two must not be "
                "mixed. Call ferrule.load_library() before importing whatever loaded it, or start "
                "the program with `ferrule run`.",
                name="ferrule",
                path=path,
            )


def _is_ours(path: str) -> bool:
    return _is_same(path, LIBRARY_DIR / os.path.basename(path))


def _answers_to_a_soname(path: str) -> bool:
    return any(_is_same(path, _path_of(one)) for one in map(_open_if_loaded, SONAMES) if one)


def _refuse_second_copy(name: str) -> None:
    """No alias can answer a request by path. The error is of the type that ctypes raises."""
    is_ucx = os.sep in name and UCX_FILE.fullmatch(os.path.basename(name))
    if is_ucx and os.path.exists(name) and not _answers_to_a_soname(name):
        raise OSError(
            f"{name} is UCX's, and must not be mixed with Ferrule, which is in this process. "
            "Start the program with `ferrule run`, which opens Ferrule's library in its place."
        )


def _open_own() -> list[ctypes.CDLL]:
    _refuse_to_mix(_is_ours)
    return [
        _open_if_loaded(name) or ctypes.CDLL(str(LIBRARY_DIR / name), ctypes.RTLD_LOCAL)
        for name in SONAMES
    ]


def _open_system() -> list[ctypes.CDLL]:
    _refuse_to_mix(_answers_to_a_soname)
    try:
        return [ctypes.CDLL(SONAMES[0], ctypes.RTLD_LOCAL)]
    except OSError:
        return []


def load_library(*, prefer_system: bool | None = None) -> ctypes.CDLL:
    """Loads this package's libraries in the place of UCX's, and returns the handle of libucp.

    From then on, neither ``libucx.load_library()`` nor a wheel that bundles a renamed UCX brings in
    a second copy, and Python processes that this one starts load the same library. The libraries
    are opened with ``RTLD_LOCAL``. Calling again, from any thread, returns the same handle.

    Args:
        prefer_system: Use the ``libucp.so.0`` that the system's loader finds, if there is one.
            The default is true only if ``FERRULE_PYTHON`` is ``system``.

    Raises:
        LibraryConflictError: Another UCX, or another copy of Ferrule, is already loaded.
    """
    global _preferred_system
    with _lock:
        if not _handles:
            by_default = os.environ.get(_children.VARIABLE) == "system"
            _preferred_system = by_default if prefer_system is None else prefer_system
            system = _open_system() if _preferred_system else []
            handles = system or _open_own()
            if hasattr(handles[0], "ferrule_version"):  # the system's may be UCX itself
                _renamed.stand_in(_refuse_second_copy)
            _libucx.stand_in(handles)
            _children.pass_on(system=bool(system))
            _handles.extend(handles)
    if prefer_system not in (None, _preferred_system):
        message = f"prefer_system comes too late: {_path_of(_handles[0])} is already loaded"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    return _handles[0]


def _renew_lock() -> None:
    """Whichever thread held it does not exist in a forked child."""
    global _lock
    _lock = threading.Lock()


os.register_at_fork(after_in_child=_renew_lock)
