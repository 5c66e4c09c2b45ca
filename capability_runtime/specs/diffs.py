"""Differences between JSON values, for people."""

import difflib
import re
from collections.abc import Iterator

from capability_runtime.specs.values import JsonValue, same, short_repr

MAX_LINES = 60
_WIDTH = 100
_PIECE = re.compile(r"[^\n]{1,200}?(?:[.!?] |\n|\Z)|[^\n]{1,200}|\n")


def equal(left: JsonValue, right: JsonValue) -> bool:
    """Compare two values by JSON's types, so that `true` differs from `1` but `1.0` does not."""
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(equal(left[key], right[key]) for key in left)
    if isinstance(left, list) and isinstance(right, list):
        return len(left) == len(right) and all(map(equal, left, right))
    return same(left, right)


def diff(old: JsonValue, new: JsonValue, names: tuple[str, str] = ("recorded", "now")) -> str:
    """Return a unified diff of two values in a YAML-like form, in which text keeps its lines."""
    lines = list(difflib.unified_diff([*_lines(old)], [*_lines(new)], *names, n=2, lineterm=""))
    shown = ["…" if line.startswith("@@") else line for line in lines[:2] + lines[3:]]
    more = [f"… and {len(shown) - MAX_LINES:,} more lines"] if len(shown) > MAX_LINES else []
    return "\n".join(shown[:MAX_LINES] + more)


def _lines(value: JsonValue) -> Iterator[str]:
    if isinstance(value, dict | list) and value:
        items = (
            [(f"{k}:", value[k]) for k in sorted(value)]
            if isinstance(value, dict)
            else [("-", item) for item in value]
        )
        for label, item in items:
            inner = list(_lines(item))
            if len(inner) == 1 and not (isinstance(item, dict | list) and item):
                yield f"{label} {inner[0]}"
            else:
                yield from (label, *(f"  {line}" for line in inner))
    elif isinstance(value, str) and ("\n" in value or len(value) > _WIDTH):
        # Each line in quotes, so that a change of white space shows. Long ones break at sentences.
        yield from (short_repr(piece, 10_000) for piece in _PIECE.findall(value))
    else:
        yield short_repr(value, 10_000)
