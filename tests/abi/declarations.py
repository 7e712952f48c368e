"""Lists what a set of C headers declares. It knows only as much C as UCP's headers use."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

INCLUDE_GUARD = re.compile(r".*_H_?")
ATTRIBUTE = re.compile(r"__attribute__\s*\(\((?:[^()]|\([^()]*\))*\)\)")
BRACED = re.compile(r"(typedef )?(enum|struct|union) ?(\w*) ?\{(.*)\}(.*)")


@dataclass(frozen=True)
class Declaration:
    """One name. Its `kind` says which questions the compiler can be asked about it.

    constant  an enumerator, or a macro that stands for a number
    layout    a complete enum, struct or union
    member    of a struct or union, named as "type.member" or "type.outer.inner"
    typed     a function, a variable or any other typedef
    macro     any other macro, named with its arity if it has one: "UCS_BIT/1"
    """

    kind: str
    name: str
    spelling: str = ""  # the C that declares it, with @ in place of the name


def split(text: str, separator: str) -> Iterator[str]:
    """Splits outside all brackets. A function's body ends a piece too, and is dropped."""
    depth, start, body = 0, 0, None
    for at, character in enumerate(text):
        if depth == 0 and character == "{" and text[start:at].rstrip().endswith(")"):
            body = at
        depth += (character in "({[") - (character in ")}]")
        if depth == 0 and (character == separator or body):
            yield text[start : body or at].strip()
            start, body = at + 1, None
    if text[start:].strip():
        yield text[start:].strip()


def name_and_spelling(text: str) -> tuple[str, str]:
    text = re.sub(r"\b(typedef|extern|static|inline) ", "", text)
    found = re.match(r"[^(]*\( ?\* ?(\w+) ?\)", text) or re.search(r"(\w+) ?(?:[(\[]|$)", text)
    if not found:
        raise ValueError(f"cannot read the declaration {text!r}")
    return found[1], f"{text[: found.start(1)]}@{text[found.end(1) :]}"


def members(owner: str, body: str) -> Iterator[Declaration]:
    for text in split(body, ";"):
        if inner := BRACED.fullmatch(text):
            for name in split(inner[5], ","):
                yield Declaration("member", f"{owner}.{name}")
                yield from members(f"{owner}.{name}", inner[4])
        else:
            name, spelling = name_and_spelling(text)
            yield Declaration("member", f"{owner}.{name}", spelling)


def declared_by(text: str) -> Iterator[Declaration]:
    braced = BRACED.fullmatch(text)
    if not braced:
        yield Declaration("typed", *name_and_spelling(text))
        return

    typedef, keyword, tag, body, alias = braced.groups()
    name = f"{keyword} {tag}" if tag else alias.strip()
    if name:
        yield Declaration("layout", name)
    if tag and typedef:
        yield Declaration("typed", alias.strip(), f"{name} @")
    if keyword == "enum":
        for enumerator in split(body, ","):
            yield Declaration("constant", enumerator.split("=")[0].strip())
    else:
        yield from members(name, body)


def defined_by(line: str) -> Iterator[Declaration]:
    found = re.fullmatch(r"#define (\w+)(\([^)]*\))?(.*)", line)
    if not found or INCLUDE_GUARD.fullmatch(found[1]):
        return
    name, parameters, body = found.groups()
    if parameters:
        arity = "..." if "..." in parameters else len(re.findall(r"\w+", parameters))
        yield Declaration("macro", f"{name}/{arity}")
    elif not body.strip() or re.search(r"__attribute__|_Pragma|[{}]", body):
        yield Declaration("macro", name)
    else:
        yield Declaration("constant", name)


def read(preprocessed: str, wanted: set[Path]) -> dict[str, Declaration]:
    """Takes the output of `cc -E -dD`, and keeps what came from the `wanted` files."""
    found: list[Declaration] = []
    code: list[str] = []
    keep = False
    for line in preprocessed.splitlines():
        if marker := re.match(r'# \d+ "(.*)"', line):
            keep = Path(marker[1]).resolve() in wanted
        elif keep and line.startswith("#"):
            found += defined_by(line)
        elif keep:
            code.append(line)

    for text in split(" ".join(ATTRIBUTE.sub(" ", " ".join(code)).split()), ";"):
        found += declared_by(text)
    return {declaration.name: declaration for declaration in found}
