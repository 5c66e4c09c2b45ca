"""Sizes past which something is refused."""

from dataclasses import dataclass
from typing import Any

from capability_runtime.errors import ConfigError
from capability_runtime.specs.values import MAX_DEPTH, JsonValue

MIB = 1024 * 1024

CEILINGS = {"manifest_depth": 200, "value_depth": 400}
"""Deeper than this, Python's own stack would run out."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Limits:
    """Each can be raised through `RuntimeConfig(limits=Limits(...))`."""

    manifest_bytes: int = 2 * MIB
    manifest_depth: int = 64
    value_bytes: int = 32 * MIB
    value_depth: int = MAX_DEPTH
    tool_result_chars: int = 50_000
    screenshots: int = 3
    """How many of the newest tool results keep their images in a request."""

    def __post_init__(self) -> None:
        for name in self.__slots__:
            value, least = getattr(self, name), int(name != "screenshots")
            if type(value) is not int or value < least:
                raise ConfigError(f"limits.{name} must be a whole number, {least} or more")
            if value > CEILINGS.get(name, value):
                raise ConfigError(f"limits.{name} can be {CEILINGS[name]} at most")


def least_bytes(value: Any, depth: int, known: dict[int, int]) -> int:
    """What a list or dict takes as JSON at least. A part that is shared is walked only once."""
    known[id(value)] = total = 2 * len(value)
    for item in value.values() if type(value) is dict else value:
        if type(item) is str:
            total += len(item)
        elif depth and type(item) in (dict, list):
            total += known.get(id(item)) or least_bytes(item, depth - 1, known)
    known[id(value)] = total
    return total


def is_deeper(value: JsonValue, depth: int) -> bool:
    """Whether it has more levels than that. Safe for a value that is too deep to recurse into."""
    level = [value]
    for _ in range(depth + 1):
        if not (holders := [it for it in level if type(it) in (dict, list)]):
            return False
        level = [item for it in holders for item in (it.values() if type(it) is dict else it)]
    return True
