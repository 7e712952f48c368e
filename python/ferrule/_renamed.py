"""Stands in for the renamed UCX that a wheel such as NIXL's bundles.

libferrule_python.so does the work, and tools/preload/preload.h says how. It has to hear of each
library before the loader does, and Python's audit events come at just that moment.
"""

from __future__ import annotations

import ctypes
import glob
import os
import sys
from collections.abc import Callable
from typing import Any

from ._paths import LIBRARY_DIR


def _is_under_ferrule_run() -> bool:
    """What that command preloads sees every dlopen() for itself."""
    return hasattr(ctypes.CDLL(None), "ferrule_run_is_preloaded")


def stand_in(check_path: Callable[[str], None]) -> None:
    """`check_path` sees each name that ctypes is about to open, and may refuse it by raising."""
    if _is_under_ferrule_run():
        return
    # Later libraries must find its __gmon_start__. It exports no name of UCX's.
    helper = ctypes.CDLL(str(LIBRARY_DIR / "libferrule_python.so"), ctypes.RTLD_GLOBAL)

    # Native code opens libraries with no event, so what it could reach is served in advance.
    helper.ferrule_look_around_loaded()
    for entry in sys.path:
        for folder in glob.glob(os.path.join(glob.escape(str(entry)), "*.libs")):
            helper.ferrule_look_in_folder(os.fsencode(folder))

    def before_opening(event: str, arguments: tuple[Any, ...]) -> None:
        # An import has a file's name only when it is that of an extension.
        if event == "import" and arguments[1]:
            helper.ferrule_look_ahead(os.fsencode(arguments[1]))
        elif event == "ctypes.dlopen" and arguments[0]:
            check_path(os.fsdecode(arguments[0]))
            helper.ferrule_look_ahead(os.fsencode(arguments[0]))

    sys.addaudithook(before_opening)
