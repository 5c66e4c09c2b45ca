"""Reads what a person types: budgets, ages and answers."""

import json
import math
import os
import re
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any, NoReturn, TypeVar

from capability_runtime import ConfigError, InvalidInputError, Wait

T = TypeVar("T")

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


def as_utf8(argument: str) -> str:
    """Under the C locale, Python may have decoded an argument as ASCII."""
    with suppress(UnicodeError):
        return os.fsencode(argument).decode()
    return argument


def budget_of(pairs: Sequence[str] | None) -> dict[str, float] | None:
    budget: dict[str, float] = {}
    for pair in pairs or ():
        key, _, text = pair.partition("=")
        try:
            number = float(text)
        except ValueError:
            number = math.nan
        if not math.isfinite(number):
            raise ConfigError(f"--budget {pair}: write it as key=number, such as tokens=50000")
        budget[key] = int(number) if number.is_integer() else number
    return budget or None


def seconds_of(age: str) -> float:
    if match := re.fullmatch(r"(\d+(?:\.\d+)?)([smhdw])", "0s" if age == "0" else age):
        return float(match[1]) * _SECONDS[match[2]]
    raise ConfigError(f"--older-than {age}: give a number and a unit (s, m, h, d, w), such as 30d")


def json_or_text(text: str) -> Any:
    try:
        return json.loads(text, parse_constant=_refuse)
    except (ValueError, RecursionError):
        return text


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not JSON")


def types_of(schema: Any) -> set[str]:
    """The JSON types that a schema names, as far as can be seen at a glance."""
    if not isinstance(schema, dict):
        return set()
    named = schema.get("type", [])
    types = {named} if isinstance(named, str) else set(named)
    if any(isinstance(choice, str) for choice in schema.get("enum", ())):
        types.add("string")
    return types.union(*map(types_of, (*schema.get("anyOf", ()), *schema.get("oneOf", ()))))


async def give(text: str, wait: Wait | None, answer: Callable[[object], Awaitable[T]]) -> T:
    """Answers with `text` read as JSON or, where a question will not take that, as it stands."""
    value = json_or_text(text)
    try:
        return await answer(value)
    except InvalidInputError as refusal:
        if wait is None or wait.kind != "question" or isinstance(value, str):
            raise
        try:
            return await answer(text)
        except InvalidInputError:
            if "string" in types_of(wait.schema):
                raise
            raise refusal from None
