"""Paths address everything in a run by structure: `triage/replies[3]/sorted/turn[0]`."""

import re
from collections.abc import Iterable, Iterator
from urllib.parse import quote

from capability_runtime.specs.values import JsonObject, well_formed

_RESERVED = re.compile(r"[/\[\]#%\x00-\x1f\x7f]")
_LAST_PART = re.compile(r"(?:/[^/\[]*|\[-?\d+\])\Z")


def join(path: str, key: str | int) -> str:
    """Characters that would give a key a structure of its own are escaped."""
    if isinstance(key, int):
        return f"{path}[{key}]"
    return f"{path}/{_RESERVED.sub(lambda match: quote(match.group(), safe=''), well_formed(key))}"


def tool_calls(turn: str, calls: Iterable[JsonObject]) -> list[str]:
    """By position, since a provider's ids may differ each time the same reply is asked for."""
    return [join(join(turn, call["function"]["name"][:64]), n) for n, call in enumerate(calls)]


def agent_of(tool_call: str) -> str:
    return tool_call.rsplit("/", 2)[0]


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
