"""What each kind of wait takes for an answer."""

from capability_runtime.errors import InvalidInputError, Problem
from capability_runtime.specs.results import Wait
from capability_runtime.specs.schemas import Mismatch, Schema
from capability_runtime.specs.values import JsonObject, JsonValue, short_repr

_VERDICT = {
    "type": "object",
    "properties": {
        "approved": {"type": "boolean"},
        "reason": {"type": ["string", "null"]},
        "input": {"type": "object"},
        "remember": {"type": "boolean"},
    },
    "required": ["approved"],
    "additionalProperties": False,
}


def accept_answer(wait: Wait, value: JsonValue) -> JsonValue:
    """Return the answer as it will be journalled. Raises `InvalidInputError` if it does not fit."""
    match wait.kind, value:
        case "question", _:
            return _fit(wait.schema, value, "answer")
        case ("approval", bool()) | ("in_doubt", "retry" | "fail"):
            return value
        case "approval", dict():
            _fit(_VERDICT, value, "answer")
            if "input" in value and value.get("remember"):
                message = "an edited input is for one call only; leave out `remember` or `input`"
                raise InvalidInputError([Problem(message)])
            if "input" in value:
                _fit(wait.schema, value["input"], "edited input")
            return value
        case "in_doubt", {"output": output, **others} if not others:
            return {"output": _fit(wait.schema, output, "output")}
        case "approval", _:
            forms = 'true, false or {"approved": …, "reason": …, "input": …, "remember": …}'
        case "in_doubt", _:
            forms = '"retry", "fail" or {"output": …}'
        case _:
            raise InvalidInputError([Problem(f"wait {wait.id} is a timer; it ends by itself")])
    raise InvalidInputError([Problem(f"wait {wait.id} takes {forms}, not {short_repr(value)}")])


def verdict_of(answer: JsonValue) -> JsonObject:
    """An approval's answer in its long form."""
    return answer if isinstance(answer, dict) else {"approved": answer}


def _fit(schema: JsonObject | None, value: JsonValue, what: str) -> JsonValue:
    try:
        return Schema(schema or {}).accept(value)
    except Mismatch as mismatch:
        raise InvalidInputError(Problem(f"{what}: {fault}") for fault in mismatch.faults) from None
