"""The names in imports.txt, and the built library that should supply each."""

import os
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]

_LINES = (HERE / "imports.txt").read_text().splitlines()
IMPORTS = dict(line.split() for line in _LINES if not line.startswith("#"))


def library(name):
    return Path(os.environ["LIBDIR"]) / f"lib{name}.so.0"


def provider(symbol):
    return symbol[:3] if symbol.startswith(("uct_", "ucm_")) else "ucs"
