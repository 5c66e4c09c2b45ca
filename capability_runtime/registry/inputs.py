"""Makes a capability's input from what a person gives: a file, and `key=value` pairs."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from capability_runtime.errors import InvalidInputError, Problem
from capability_runtime.registry.capability import Capability, Origin
from capability_runtime.registry.check.shapes import choices, field_of, kinds
from capability_runtime.registry.document import Document
from capability_runtime.registry.raw_scalars import restore_text
from capability_runtime.specs import values
from capability_runtime.specs.limits import Limits
from capability_runtime.specs.schemas import Mismatch
from capability_runtime.specs.values import BadValue, JsonObject, JsonValue, Location
from capability_runtime.textfiles import Unreadable, problem_at, read_text

VALUE_LIMITS = ("limits.value_bytes", "limits.value_depth")

_GAP = re.compile(r"[\s,:]*")
_skip = json.JSONDecoder().raw_decode


def read_input(
    capability: Capability, source: Path | bytes | None, pairs: Sequence[str], limits: Limits
) -> JsonObject:
    """Return the input, or raise `InvalidInputError` with every problem and its position."""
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
        input = values.to_json(input, limits.value_depth)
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
        if values.as_text(choice) == text:
            return choice
    wanted = kinds(field)
    if wanted and "string" in wanted and not (text == "null" and "null" in wanted):
        return text
    if wanted and "boolean" in wanted and text.lower() in ("true", "false"):
        return text.lower() == "true"
    with suppress(ValueError, RecursionError):
        return values.to_json(json.loads(text))
    return text


class _InputFile:
    def __init__(self, source: Path | bytes, limits: Limits) -> None:
        self.problems: list[Problem] = []
        self._limits = limits
        self._name = "<stdin>" if isinstance(source, bytes) else str(source)
        self._text = read_text(source, self._name, limits.value_bytes, VALUE_LIMITS[0])
        self._is_json = True

    @cached_property
    def _document(self) -> Document:
        size, depth = self._limits.value_bytes, self._limits.value_depth
        return Document(self._text, self._name, max_size=size, max_depth=depth, limits=VALUE_LIMITS)

    def read(self, schema: JsonObject) -> JsonObject:
        try:  # JSON is read at C speed, and its positions are found only when one is needed
            data = json.loads(self._text, object_pairs_hook=_without_duplicates)
        except (ValueError, RecursionError):
            data, self.problems = self._document.data, self._document.problems
            data, self._is_json = restore_text(data, schema, Origin("", self._document), ()), False
        if not isinstance(data, dict):
            raise Unreadable(Problem("an input must map field names to values", self._name, 1, 1))
        return data

    def problem(self, fault: BadValue) -> Problem:
        is_key = fault.message.startswith("unknown field")
        if not self._is_json:
            return self._document.problem(str(fault), fault.location, key=is_key)
        index = _index_in_json(self._text, fault.location, is_key)
        return problem_at(self._text, index, str(fault), self._name)


def _without_duplicates(pairs: list[tuple[str, JsonValue]]) -> JsonObject:
    if len(fields := dict(pairs)) < len(pairs):
        raise ValueError("duplicate key")
    return fields


def _index_in_json(text: str, at: Location, is_key: bool) -> int:
    """Find a location's offset in JSON text. `Document` would take minutes on a large file."""

    def past_gap(index: int) -> int:
        return gap.end() if (gap := _GAP.match(text, index)) else index

    key = value = past_gap(0)
    for part in at:
        if text[value] not in "{[":
            break
        index, n = past_gap(value + 1), 0
        while text[index] not in "}]":
            name, end = _skip(text, index) if text[value] == "{" else (n, index)
            if name == part:
                key, value = index, past_gap(end)
                break
            index, n = past_gap(_skip(text, past_gap(end))[1]), n + 1
        else:
            break
    return key if is_key or text[value] in "{[" else value
