"""Finds the object in a model's reply, whatever is around it, in time linear in its length.

Trying a JSON parser at each brace would be quadratic. This one goes on from where it fails, and
steps back only into the last string, which a stray quote may have opened.
"""

import json
import re
from collections.abc import Collection, Generator, Iterator

from capability_runtime.specs.json_text import answer_start
from capability_runtime.specs.values import JsonObject, JsonValue, well_formed

_OPENING = re.compile(r"""\{\s*+(?:["']|\w++\s*+:)""")
_JSON = r'''[][{}:,]|[\w.+%-]++|"(?:[^"\\]++|\\.)*+"'''
# First with Python's single quotes too, and then without, as apostrophes may enclose the object.
_DIALECTS = [
    re.compile(rf"\s*+({token})", re.DOTALL) for token in (_JSON + r"|'(?:[^'\\]++|\\.)*+'", _JSON)
]
_LAST_WORD_IS_NULL = re.compile(r"(?:^|[:>`*]|\bis)\s?\W{0,4}(null|none)\W{0,8}\Z", re.I | re.M)
_ESCAPE = re.compile(r'\\(?:u[0-9a-fA-F]{4}|["\\/bfnrt\'])')


def find_object(reply: str, keys: Collection[str]) -> JsonObject | None:
    """The object with the most of `keys`, and the last of several. Its scalars are all text."""
    best, score = None, 1
    start = answer_start(reply)
    for end, found in _objects(reply):
        if end > start and (has := sum(key in found for key in keys)) >= score:
            best, score = found, has
    return best


def says_null(reply: str, *, has_object: bool) -> bool:
    """Whether that is its last word. A `none` will do, except to take an object back."""
    last = _LAST_WORD_IS_NULL.search(tail := reply.rstrip()[-40:])
    return bool(last and "}" not in tail[-12:] and (last[1].lower() == "null" or not has_object))


def text_of(value: JsonValue, limit: int) -> str:
    """One line of at most `limit` characters, from a text or from the texts in a list or object."""
    items = value.values() if type(value) is dict else value if type(value) is list else [value]
    text = " ".join(" ".join(item for item in items if type(item) is str).split())
    return text if len(text) <= limit else text[: limit - 1] + "…"


def _objects(text: str) -> Iterator[tuple[int, JsonObject]]:
    for tokens in _DIALECTS:
        at = 0
        while opening := _OPENING.search(text, at):
            at = yield from _parse(text, opening.start(), tokens)


def _parse(
    text: str, at: int, tokens: re.Pattern[str]
) -> Generator[tuple[int, JsonObject], None, int]:
    """Yields each object that closes, with its end. Returns where to look on from."""
    stack: list[tuple[str, list[JsonValue]]] = []
    follows_value, last_string = False, 0
    while token := tokens.match(text, at):
        piece = token[1]
        if piece in ("}", "]"):
            opener, items = stack.pop()
            value: JsonValue = items
            if opener == "{":
                pairs = zip(items[::2], items[1::2], strict=False)
                value = {key.lower(): item for key, item in pairs if type(key) is str}
                yield token.end(), value
            if not stack:
                return token.end()
            stack[-1][1].append(value)
            last_string = 0
        elif follows_value and piece not in (",", ":"):
            break
        elif piece in ("{", "["):
            stack.append((piece, []))
        elif piece[0] in "\"'":
            stack[-1][1].append(well_formed(_ESCAPE.sub(_unescape, piece[1:-1])))
            last_string = token.start(1) + 1
        elif piece not in (",", ":"):
            stack[-1][1].append(None if piece.lower() in ("null", "none", "false") else piece)
        at, follows_value = token.end(), piece not in ("{", "[", ",", ":")
    return last_string or at


def _unescape(escape: re.Match[str]) -> str:
    return "'" if escape[0] == "\\'" else str(json.loads(f'"{escape[0]}"'))
