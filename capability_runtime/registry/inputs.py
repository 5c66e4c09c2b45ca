"""Makes a capability's input from what a person gives: a file, and `key=value` pairs."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from capability_runtime.errors import InvalidInputError, Problem
from capability_runtime.registry.capability import Capability
from capability_runtime.registry.check.shapes import choices, field_of, kinds
from capability_runtime.registry.document import Document, Unreadable, decode, read_bytes
from capability_runtime.specs.limits import Limits
from capability_runtime.specs.schemas import Mismatch
from capability_runtime.specs.values import (
    BadValue,
    JsonObject,
    JsonValue,
    Location,
    as_text,
    to_json,
)


def read_input(
    capability: Capability, source: Path | bytes | None, pairs: Sequence[str], limits: Limits
) -> JsonObject:
    """Raises `InvalidInputError` with every problem and its position."""
    schema = capability.input.json if capability.input else {}
    try:
        file = None if source is None else _InputFile(source, limits)
        input = file.read(schema) if file else {}
    except Unreadable as error:
        raise InvalidInputError([error.problem]) from None
    problems = [Problem(f"-i {pair}: write it as key=value") for pair in pairs if "=" not in pair]
    given = {key: text for key, equals, text in (p.partition("=") for p in pairs) if equals}
    input |= {key: _typed(text, field_of(schema, key) or {}) for key, text in given.items()}
    try:
        input = to_json(input, limits.value_depth)
        if capability.input:
            capability.input.accept(input)
    except (BadValue, Mismatch) as error:
        for fault in error.faults if isinstance(error, Mismatch) else [error]:
            if fault.location and fault.location[0] in given:
                problems.append(Problem(f"-i {fault}"))
            elif file:
                problems.append(file.problem(fault))
            else:
                problems.append(Problem(f"input: {fault}; give it with -i or --input"))
    if problems := [*(file.problems if file else ()), *problems]:
        raise InvalidInputError(problems)
    return input


def _typed(text: str, field: JsonObject) -> JsonValue:
    """Text stays text where the schema allows nothing else; elsewhere it is read as JSON."""
    for choice in choices(field) or ():
        if as_text(choice) == text:
            return choice
    wanted = kinds(field)
    if wanted and "string" in wanted and not (text == "null" and "null" in wanted):
        return text
    if wanted and "boolean" in wanted and text.lower() in ("true", "false"):
        return text.lower() == "true"
    with suppress(ValueError, RecursionError):
        return to_json(json.loads(text))
    return text


class _InputFile:
    def __init__(self, source: Path | bytes, limits: Limits) -> None:
        self.problems: list[Problem] = []
        self._limits = limits
        self._name = "<stdin>" if isinstance(source, bytes) else str(source)
        raw = source if isinstance(source, bytes) else read_bytes(source, limits.value_bytes)
        self._text = decode(raw, self._name, limits.value_bytes, "limits.value_bytes")

    @cached_property
    def _document(self) -> Document:
        size, depth = self._limits.value_bytes, self._limits.value_depth
        return Document(
            self._text, self._name, max_size=size, max_depth=depth, limits="limits.value"
        )

    def read(self, schema: JsonObject) -> JsonObject:
        try:  # JSON is read at C speed, and its positions are found only when one is needed
            data = json.loads(self._text, object_pairs_hook=_without_duplicates)
        except (ValueError, RecursionError):
            data, self.problems = self._document.data, self._document.problems
            for holder, at in _wanted_as_text(data, schema, ()):
                holder[at[-1]] = self._document.spelling(at) or holder[at[-1]]
        if not isinstance(data, dict):
            raise Unreadable(Problem("an input must map field names to values", self._name, 1, 1))
        return data

    def problem(self, fault: BadValue) -> Problem:
        try:
            is_key = fault.message.startswith("unknown field")
            return self._document.problem(str(fault), fault.location, key=is_key)
        except Unreadable as error:
            return error.problem


def _without_duplicates(pairs: list[tuple[str, JsonValue]]) -> JsonObject:
    if len(fields := dict(pairs)) < len(pairs):
        raise ValueError("duplicate key")
    return fields


def _wanted_as_text(
    data: JsonValue, schema: JsonObject, at: Location
) -> Iterator[tuple[JsonValue, Location]]:
    """The holders and places of scalars where the schema takes text and no number."""
    keys = range(len(data)) if isinstance(data, list) else data if isinstance(data, dict) else ()
    for key in keys:
        field = field_of(schema, key) or {}
        if (kinds(field) or set()) - {"null"} == {"string"}:
            yield data, (*at, key)
        yield from _wanted_as_text(data[key], field, (*at, key))
