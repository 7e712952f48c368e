"""Checks, or with --write renews, the reference that ends docs/settings.md."""

import argparse
import re
import subprocess
import sys
from pathlib import Path

MARKER = "<!-- Generated from src/base/settings/table.c: build the target settings-reference. -->\n"
CONFIG_WITH_DOC = "5"


def row(block: str) -> str:
    *comments, assignment = block.splitlines()
    text = " ".join(" ".join(line[1:] for line in comments).split())
    explanation, syntax, default = re.split(r" (?:syntax|default): ?", text)
    name = assignment.partition("=")[0]
    cells = [f"`{name}`", f"`{default}`" if default else "empty", explanation, syntax]
    return "| " + " | ".join(cells).replace("*", r"\*") + " |\n"


def reference(probe: str) -> str:
    printed = subprocess.check_output([probe, "", "", CONFIG_WITH_DOC], text=True)
    rows = "".join(row(block) for block in printed.strip().split("\n\n"))
    return "\n| Setting | Default | Meaning | Values |\n|---|---|---|---|\n" + rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("probe")
    parser.add_argument("page", type=Path)
    parser.add_argument("--write", action="store_true")
    args = parser.parse_args()

    page = args.page.read_text(encoding="utf-8")
    current = page.partition(MARKER)[0] + MARKER + reference(args.probe)
    if args.write:
        args.page.write_text(current, encoding="utf-8")
    elif page != current:
        sys.exit(f"{args.page} is stale: build the target settings-reference")


if __name__ == "__main__":
    main()
