"""How much one expression may make, so that none can use up the memory of the process.

Every result is counted. What can be as large as the product of its operands is counted beforehand.
"""

import re
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any

from capability_runtime.specs.values import MAX_INT_BITS

BASE = 4_000_000
"""The characters and items that an expression may make out of nothing, as `'a' * n` does."""
TIMES_DATA = 20
"""On top of that, it may make this many times the size of the data that it names."""
_ITEM = 4  # an item takes more time and memory than a character


class Allowance:
    __slots__ = ("_data", "_made", "_most")

    def __init__(self, data: object) -> None:
        self._data, self._made, self._most = data, 0, BASE

    def expect(self, amount: int) -> None:
        """Raises `OverflowError` unless that much more may be made."""
        if (total := self._made + amount) > self._most:
            # Few expressions get here, so only they pay for measuring the data.
            self._most = BASE + TIMES_DATA * size(self._data, total)
            if total > self._most:
                raise OverflowError(
                    f"it would make more than the limit of {BASE:,} characters and items, plus "
                    f"{TIMES_DATA} times its data; do this in a function"
                )

    def count(self, result: Any) -> Any:
        if type(result) is int:
            expect_bits(result.bit_length())
        while (counted := size(result, room := self._most - self._made)) > room:
            self.expect(counted)  # which raises, or finds more room
        self._made += counted
        return result


current: ContextVar[Allowance] = ContextVar("allowance")


def expect_bits(bits: int) -> None:
    if bits > MAX_INT_BITS:
        raise OverflowError(f"the result is past the limit of {MAX_INT_BITS:,} bits")


def size(value: object, enough: int = 2**62) -> int:
    """Its characters and items, with what is shared counted each time. Stops past `enough`."""
    if isinstance(value, str):
        return len(value) + 1
    total, ahead = 1, [value]
    while ahead and total <= enough:
        if isinstance(item := ahead.pop(), str):
            total += len(item)
        elif isinstance(item, list | tuple | dict):
            total += _ITEM * len(item)
            ahead += [*item, *item.values()] if isinstance(item, dict) else item
    return total


def _amount(width: object) -> int:
    return len(width) if isinstance(width, str) else abs(width) if isinstance(width, int) else 0


def formatting(format: object, *args: object, **kwargs: object) -> int:
    fields = re.findall(r"%(\([^()]*\))?([-#0-9 +.*]*)", str(format))
    widths = [width for _, flags in fields for width in re.findall(r"\d+|\*", flags)]
    named = sum(bool(name) for name, _ in fields)  # each may repeat the same value
    padding = sum(2**62 if width == "*" else int(width[:20]) for width in widths)
    return padding + (named and named * size((args, kwargs)))


def _replace(s: str, old: object, new: object, count: int | None = None) -> int:
    found = s.count(str(old))
    return len(str(new)) * (min(found, count) if isinstance(count, int) and count >= 0 else found)


def _wordwrap(
    s: str, width: int = 79, break_long_words: bool = True, wrapstring: str = "", *_: Any, **__: Any
) -> int:
    width = _amount(width) or 1
    copying = sum(len(word) ** 2 for word in s.split()) // width // 2000  # once for each line
    return (2 * len(s) // width + s.count("\n")) * (_amount(wrapstring) + _ITEM) + copying


def _length(items: Iterable[object]) -> int:
    return len(items) if isinstance(items, str | list | tuple | dict) else 0


FORECASTS: dict[str, Callable[..., int]] = {
    "batch": lambda value, linecount, fill_with=None: (
        0 if fill_with is None else _ITEM * _amount(linecount)
    ),
    "center": lambda value, width=80: _amount(width),
    "format": formatting,
    "groupby": lambda value, attribute, default=None, *_, **__: _length(value) * size(default),
    "indent": lambda s, width=4, *_, **__: (len(s.splitlines()) + 1) * _amount(width),
    "join": lambda items, d="", attribute=None: _length(items) * _amount(d),
    "replace": _replace,
    "round": lambda value, precision=0, method="": _amount(precision) ** 2,
    "slice": lambda value, slices, fill_with=None: _ITEM * _amount(slices),
    "sum": lambda iterable, attribute=None, start=0: (
        _length(iterable) * size(iterable) // 5000 if isinstance(start, list | tuple) else 0
    ),
    "tojson": lambda value, indent=None: _amount(indent),
    "urlize": lambda value, *args, **kwargs: len(str(value).split()) * size((args, kwargs)),
    "wordwrap": _wordwrap,
}
"""By filter, and with its parameters: about how much it will make, or copy on the way."""
