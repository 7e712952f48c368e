"""Stands in for the renamed UCX that a wheel such as NIXL's bundles.

libferrule_python.so does the work, and tools/preload/preload.h says how. It has to hear of each
library before the loader does, so the two methods through which Python opens one are wrapped. An
audit hook would hear of them too, but would slow every id() and much else for good.
"""

from __future__ import annotations

import ctypes
import functools
import glob
import os
import sys
from collections.abc import Callable
from importlib.machinery import ExtensionFileLoader, ModuleSpec
from typing import Any

from ._paths import LIBRARY_DIR


def _is_under_ferrule_run() -> bool:
    """What that command preloads sees every dlopen() for itself."""
    return hasattr(ctypes.CDLL(None), "ferrule_run_is_preloaded")


def _call_first(owner: type, method: str, first: Callable[..., None]) -> None:
    original = getattr(owner, method)

    @functools.wraps(original)
    def wrapper(self: object, *arguments: Any, **options: Any) -> Any:
        first(*arguments, **options)
        return original(self, *arguments, **options)

    setattr(owner, method, wrapper)


def stand_in(check_path: Callable[[str], None]) -> None:
    """`check_path` sees each name that ctypes is about to open, and may refuse it by raising."""
    if _is_under_ferrule_run():
        return
    # Later libraries must find its __gmon_start__. It exports no name of UCX's. PyDLL keeps the
    # interpreter's lock, so that no thread forks while the helper holds one of the loader's.
    helper = ctypes.PyDLL(str(LIBRARY_DIR / "libferrule_python.so"), ctypes.RTLD_GLOBAL)

    # Native code opens libraries unseen, so what it could reach is served in advance.
    helper.ferrule_look_around_loaded()
    for entry in sys.path:
        for folder in glob.glob(os.path.join(glob.escape(str(entry)), "*.libs")):
            helper.ferrule_look_in_folder(os.fsencode(folder))

    def before_import(spec: ModuleSpec) -> None:
        if spec.origin:
            helper.ferrule_look_ahead(os.fsencode(spec.origin))

    def before_ctypes(
        name: str | None, mode: int = 0, handle: int | None = None, *_: Any, **__: Any
    ) -> None:
        if name and handle is None and not mode & os.RTLD_NOLOAD:
            check_path(os.fsdecode(name))
            helper.ferrule_look_ahead(os.fsencode(name))

    _call_first(ExtensionFileLoader, "create_module", before_import)
    _call_first(ctypes.CDLL, "__init__", before_ctypes)
