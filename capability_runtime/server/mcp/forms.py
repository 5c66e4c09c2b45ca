"""A wait as an elicitation form, and what the person did with the form as its answer."""

import json

from mcp import types

from capability_runtime import InvalidInputError, Problem, Wait
from capability_runtime.specs.values import JsonObject, JsonValue

LATER = object()
"""The person leaves the wait open."""

_APPROVAL: JsonObject = {
    "approved": {"type": "boolean", "title": "Allow this call"},
    "reason": {"type": "string", "title": "Reason"},
    "remember": {"type": "boolean", "title": "The same for its other calls in this run"},
}
_DOUBT: JsonObject = {
    "answer": {"type": "string", "title": "What to do", "enum": ["retry", "fail", "done"]},
    "output": {"type": "string", "title": "If it is done, its output as JSON"},
}
# A form's fields are flat, and take only these keywords.
_KEYWORDS = {
    "string": ("enum", "minLength", "maxLength"),
    "integer": ("minimum", "maximum"),
    "number": ("minimum", "maximum"),
    "boolean": (),
}


def form_for(wait: Wait, complaint: str | None = None) -> types.ElicitRequestFormParams:
    message, required = wait.prompt, ["answer"]
    if wait.kind == "approval":
        # Not the prompt, which cuts a long input short.
        message = f"Allow {wait.capability} with this input?\n{_shown(wait.input)}"
        fields, required = _APPROVAL, ["approved"]
    elif wait.kind == "in_doubt":
        fields = _DOUBT
        message = (
            f"{wait.capability} was interrupted, and may or may not have taken effect. "
            f"Its input was:\n{_shown(wait.input)}"
        )
    elif flat := _flat_fields(wait.schema):
        fields, required = flat, (wait.schema or {}).get("required", [])
    else:
        as_json = {"type": "string", "description": f"JSON that fits {json.dumps(wait.schema)}"}
        fields = {"answer": {"title": "Answer", **(_field(wait.schema) or as_json)}}
    return types.ElicitRequestFormParams(
        message=f"That answer was not taken: {complaint}\n\n{message}" if complaint else message,
        requested_schema={"type": "object", "properties": fields, "required": required},
    )


def answer_from(wait: Wait, reply: types.ElicitResult) -> object:
    """Raises `InvalidInputError`. What this lets through, `Runtime.answer` checks."""
    if reply.action != "accept":
        return False if (reply.action, wait.kind) == ("decline", "approval") else LATER
    given = {key: value for key, value in (reply.content or {}).items() if value is not None}
    if wait.kind == "approval":
        return {key: given[key] for key in _APPROVAL if key in given}
    if wait.kind == "question" and _flat_fields(wait.schema):
        return given
    if "answer" not in given:
        raise InvalidInputError([Problem("the answer is missing")])
    if wait.kind == "in_doubt":
        is_done = given["answer"] == "done"
        return {"output": _parsed(given.get("output") or "null")} if is_done else given["answer"]
    return given["answer"] if _field(wait.schema) else _parsed(given["answer"])


def _field(schema: JsonValue) -> JsonObject | None:
    """`None` if no field of a form can hold such a value."""
    if not isinstance(schema, dict):
        return None
    choices = schema.get("enum", ())
    if not all(isinstance(choice, str) for choice in choices):
        return None
    kind = "string" if choices else schema.get("type")
    if kind == "array" and "enum" in (item := _field(schema.get("items")) or {}):
        return {"type": "array", "items": {"type": "string", "enum": item["enum"]}}
    if not isinstance(kind, str) or kind not in _KEYWORDS:
        return None
    kept = ("title", "description", "default", *_KEYWORDS[kind])
    return {"type": kind} | {key: schema[key] for key in kept if schema.get(key) is not None}


def _flat_fields(schema: JsonObject | None) -> JsonObject | None:
    fields = {name: _field(it) for name, it in (schema or {}).get("properties", {}).items()}
    return fields if fields and all(fields.values()) else None


def _parsed(text: JsonValue) -> JsonValue:
    """What is not JSON is left as it is, for the wait's schema to take or refuse."""
    try:
        return json.loads(text)
    except (ValueError, TypeError, RecursionError):
        return text


def _shown(value: JsonValue) -> str:
    """Characters that could hide or reorder what the person reads are spelled out."""
    text = json.dumps(value, ensure_ascii=False, indent=2)
    return "".join(c if c.isprintable() or c == "\n" else json.dumps(c)[1:-1] for c in text)
