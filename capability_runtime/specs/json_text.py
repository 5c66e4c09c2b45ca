"""Finds the JSON in a model's reply, in time that is linear in the reply's length."""

import json
import re
from contextlib import suppress

from capability_runtime.specs.values import JsonValue

_REASONING_TAG = re.compile(r"<(/?)(?:think|thinking|reasoning)>", re.IGNORECASE)


def json_in(text: str) -> JsonValue:
    """Return the JSON value that is the whole text, is in a code fence, or is its only object.

    Nothing is repaired or guessed. Raises `ValueError` if the JSON is invalid, cut off or missing,
    or if there are several objects.
    """
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    answer = text[answer_start(text) :].strip()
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


def answer_start(text: str) -> int:
    """Return the index at which the answer begins, after any `<think>` block.

    If the reply was cut off while the model was still reasoning, this is the end of the text.
    """
    tags = list(_REASONING_TAG.finditer(text))
    if ends := [tag.end() for tag in tags if tag[1]]:
        return ends[-1]
    return len(text) if tags and not text[: tags[0].start()].strip() else 0
