"""Gets an answer that fits a schema, whether or not the server can enforce one."""

from capability_runtime.specs.json_text import json_in
from capability_runtime.specs.schemas import Schema
from capability_runtime.specs.values import JsonObject, JsonValue, encode, to_json

_STRICT_KEYWORDS = {"type", "enum", "description", "title", "properties", "required", "items"}
_STRICT_KEYWORDS |= {"additionalProperties", "anyOf"}


def response_format(schema: Schema) -> JsonObject:
    format = {"name": "answer", "schema": schema.json, "strict": _can_be_strict(schema.json)}
    return {"response_format": {"type": "json_schema", "json_schema": format}}


def _can_be_strict(schema: JsonValue) -> bool:
    """OpenAI refuses `strict` for optional fields, open objects and many keywords."""
    if not isinstance(schema, dict) or not schema.keys() <= _STRICT_KEYWORDS:
        return False
    if "anyOf" in schema:
        return all(map(_can_be_strict, schema["anyOf"]))
    if schema.get("type") == "array":
        return _can_be_strict(schema.get("items"))
    if schema.get("type") == "object":
        fields = schema.get("properties", {})
        is_closed = schema.get("additionalProperties") is False
        all_required = set(schema.get("required", ())) == fields.keys()
        return is_closed and all_required and all(map(_can_be_strict, fields.values()))
    return isinstance(schema.get("type"), str)


def read_answer(text: str | None, schema: Schema) -> JsonValue:
    """Return the checked answer. Raises `ValueError` with what the model must put right."""
    return schema.accept(to_json(json_in(text or "")))


def repair_request(fault: str, schema: Schema) -> JsonObject:
    content = (
        f"That answer cannot be used: {fault}. Give it again, as nothing but JSON that fits "
        f"this schema: {encode(schema.json)}"
    )
    return {"role": "user", "content": content}
