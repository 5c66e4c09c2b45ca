"""Paths address everything in a run by structure: `triage/replies[3]/sorted/turn[0]`."""

import re
from collections.abc import Iterator
from urllib.parse import quote

from capability_runtime.specs.values import well_formed

_RESERVED = re.compile(r"[/\[\]#%\x00-\x1f\x7f]")
_LAST_PART = re.compile(r"(?:/[^/\[]*|\[-?\d+\])\Z")


def join(path: str, key: str | int) -> str:
    """Characters that would give a key a structure of its own are escaped."""
    if isinstance(key, int):
        return f"{path}[{key}]"
    return f"{path}/{_RESERVED.sub(lambda match: quote(match.group(), safe=''), well_formed(key))}"


def parent(path: str) -> str | None:
    last = _LAST_PART.search(path, max(0, path.rfind("/")))
    return path[: last.start()] if last else None


def lineage(path: str | None) -> Iterator[str]:
    """A path and all that enclose it, innermost first."""
    while path:
        yield path
        path = parent(path)


def is_beneath(path: str, outer: str) -> bool:
    return path.startswith((outer + "/", outer + "["))


def natural_order(path: str) -> list[str | int]:
    """A sort key under which `[2]` comes before `[10]`."""
    parts = re.split(r"\[(\d+)\]", path)
    return [int(part) if n % 2 else part for n, part in enumerate(parts)]
