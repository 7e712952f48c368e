"""Keeps the `libucx` package from opening its own UCX by path, which no soname can prevent.

Its files are left alone. Only its `load_library`, in this process, is replaced.
"""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import FunctionType, ModuleType

MODULES = ("libucx", "libucx.load")


def _replace_function(module: ModuleType, handles: list[ctypes.CDLL]) -> None:
    """The function itself is changed, since others may have imported it by name already."""

    def replacement(_handles: tuple[ctypes.CDLL, ...] = ()) -> list[ctypes.CDLL]:
        return list(_handles)

    function = getattr(module, "load_library", None)
    if isinstance(function, FunctionType) and not function.__closure__:
        function.__code__ = replacement.__code__
        function.__defaults__ = (tuple(handles),)
    else:
        vars(module)["load_library"] = lambda: list(handles)


class _Loader(SourceFileLoader):
    handles: list[ctypes.CDLL]

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _replace_function(module, self.handles)


class _Finder:
    def __init__(self, handles: list[ctypes.CDLL]) -> None:
        self.handles = handles

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target) if name in MODULES else None
        if spec is None or not isinstance(spec.loader, SourceFileLoader):
            return None
        spec.loader = _Loader(name, spec.loader.path)
        spec.loader.handles = self.handles
        return spec


def stand_in(handles: list[ctypes.CDLL]) -> None:
    sys.meta_path.insert(0, _Finder(handles))
    for name in MODULES:
        if name in sys.modules:
            _replace_function(sys.modules[name], handles)
