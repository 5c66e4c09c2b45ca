"""Finds the JSON in a model's reply, in time that is linear in the reply's length."""

import json
import re
from collections.abc import Collection, Generator, Iterator
from contextlib import suppress

from capability_runtime.specs.values import JsonObject, JsonValue, well_formed

_REASONING_TAG = re.compile(r"<(/?)(?:think|thinking|reasoning)>", re.IGNORECASE)
_OPENING = re.compile(r"""\{\s*+(?:["']|\w++\s*+:)""")
_JSON = r'''[][{}:,]|[\w.+%-]++|"(?:[^"\\]++|\\.)*+"'''
# First with Python's single quotes too, and then without, as apostrophes may enclose the object.
_DIALECTS = [
    re.compile(rf"\s*+({token})", re.DOTALL) for token in (_JSON + r"|'(?:[^'\\]++|\\.)*+'", _JSON)
]
_ESCAPE = re.compile(r'\\(?:u[0-9a-fA-F]{4}|["\\/bfnrt\'])')


def json_in(text: str) -> JsonValue:
    """Return the JSON value that is the whole text, is in a code fence, or is its only object.

    Nothing is repaired or guessed. Raises `ValueError` if the JSON is invalid, cut off or missing,
    or if there are several objects.
    """
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    answer = text[_answer_start(text) :].strip()
    start, end = answer.find("```"), answer.rfind("```")
    if start < end and not answer.startswith("{"):
        answer = answer[start + 3 : end].removeprefix("json")
    with suppress(ValueError, RecursionError):
        return json.loads(answer)
    with suppress(ValueError, RecursionError):
        value, end = json.JSONDecoder().raw_decode(answer, start := answer.index("{"))
        if not re.search(r"[\[\]{}]", answer[:start] + answer[end:]):
            return value
    raise ValueError("it is not one JSON object")


def _answer_start(text: str) -> int:
    """Return the index at which the answer begins, after any `<think>` block.

    If the reply was cut off while the model was still reasoning, this is the end of the text.
    """
    tags = list(_REASONING_TAG.finditer(text))
    if ends := [tag.end() for tag in tags if tag[1]]:
        return ends[-1]
    return len(text) if tags and not text[: tags[0].start()].strip() else 0


def find_object(reply: str, keys: Collection[str]) -> JsonObject | None:
    """Return the object that has the most of `keys`, and the last one if several tie.

    Unlike `json_in`, this forgives single quotes, bare keys and trailing commas. It lowers the case
    of keys, and gives numbers as text, so that `90%` can be read.
    """
    best, score = None, 1
    start = _answer_start(reply)
    for end, found in _objects(reply):
        if end > start and (has := sum(key in found for key in keys)) >= score:
            best, score = found, has
    return best


def _objects(text: str) -> Iterator[tuple[int, JsonObject]]:
    for tokens in _DIALECTS:
        at = 0
        while opening := _OPENING.search(text, at):
            at = yield from _parse(text, opening.start(), tokens)


def _parse(
    text: str, at: int, tokens: re.Pattern[str]
) -> Generator[tuple[int, JsonObject], None, int]:
    """Yield each object that closes, with its end, and return where to search next.

    Trying a JSON parser at each brace would be quadratic. This one goes on from where it fails, and
    steps back only into the last string, which a stray quote may have opened.
    """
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
