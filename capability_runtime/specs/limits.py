"""Sizes past which something is refused."""

import os
import re
from dataclasses import asdict, dataclass
from typing import Any

from capability_runtime.errors import ConfigError, suggest
from capability_runtime.specs.values import MAX_DEPTH, JsonValue

MIB = 1024 * 1024

CEILINGS = {"manifest_depth": 200, "value_depth": 400}
"""Deeper than this, Python's own stack would run out."""

_GUARDS = ("max_depth", "max_total_loop_iterations")
_UNITS = {"": 1, "kib": 1024, "mib": MIB, "gib": 1024 * MIB}


@dataclass(frozen=True, slots=True)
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


def limits_from_environment() -> dict[str, Any]:
    """`CAPRT_LIMITS` as fields of a `RuntimeConfig`, for where no host builds one."""
    known, given = [*asdict(Limits()), *_GUARDS], {}
    for pair in os.environ.get("CAPRT_LIMITS", "").replace(",", " ").split():
        match = re.fullmatch(r"(?:limits\.)?(\w+)=([0-9][0-9_]{0,19})(?i:([kmg]ib)?)", pair)
        if not match:
            example = "value_bytes=64MiB,max_total_loop_iterations=200000"
            raise ConfigError(f"CAPRT_LIMITS has '{pair}'; write name=number, as in {example}")
        if (name := match[1]) not in known:
            raise ConfigError(f"CAPRT_LIMITS has the unknown limit '{name}'{suggest(name, known)}")
        given[name] = int(match[2].replace("_", "")) * _UNITS[(match[3] or "").lower()]
    guards = {name: given.pop(name) for name in _GUARDS if name in given}
    return {"limits": Limits(**given), **guards}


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
