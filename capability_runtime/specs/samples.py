"""Makes a fixed value that fits a schema, for a mock agent to answer with."""

import math
from typing import Any

from capability_runtime.specs.schemas import resolve
from capability_runtime.specs.values import JsonObject, JsonValue, clone

MAX_SIZE = 100_000  # past this, a sample does not fit, and the author is told so
_FORMATS = {
    "date": "2000-01-01",
    "date-time": "2000-01-01T00:00:00Z",
    "time": "00:00:00Z",
    "email": "sample@example.com",
    "uri": "https://example.com/",
    "uuid": "00000000-0000-4000-8000-000000000000",
}


def sample(schema: JsonValue, root: JsonObject, depth: int = 0) -> JsonValue:
    """Return the schema's own default or example if it has one, else a plain value that fits."""
    if not isinstance(schema, dict) or depth > 20:
        return None
    # Past a few levels only what is required is filled in, so a recursive schema ends.
    schema, sparse = resolve(schema, root), depth > 5
    for key in ("const", "default"):
        if key in schema:
            return clone(schema[key])
    for key in ("examples", "enum"):
        if schema.get(key):
            return clone(schema[key][0])
    if options := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf"):
        return sample(options[-1 if sparse else 0], root, depth + 1)
    kind = schema.get("type", "object" if "properties" in schema else "string")
    match kind[0] if isinstance(kind, list) else kind:
        case "object":
            fields = schema.get("properties", {})
            names = (
                [*schema.get("required", ())] if sparse else [*fields, *schema.get("required", ())]
            )
            return {name: sample(fields.get(name, {}), root, depth + 1) for name in names}
        case "array" if "prefixItems" in schema:
            return [sample(item, root, depth + 1) for item in schema["prefixItems"]]
        case "array":
            count = max(
                min(schema.get("minItems", 0), MAX_SIZE // 10**depth),
                min(0 if sparse else 1, schema.get("maxItems", 1)),
            )
            item = schema.get("items", {})
            items = [sample(item, root, depth + 1) for _ in range(count)]
            return _distinct(items, item) if schema.get("uniqueItems") and count > 1 else items
        case "integer" | "number":
            return _number(schema, whole=kind == "integer")
        case "boolean":
            return False
        case "string":
            text = _FORMATS.get(schema.get("format", ""), "sample")
            return text.ljust(min(schema.get("minLength", 0), MAX_SIZE), "x")[
                : schema.get("maxLength")
            ]
    return None


def _number(schema: JsonObject, *, whole: bool) -> JsonValue:
    low: Any = schema.get("minimum", schema.get("exclusiveMinimum", -math.inf))
    high: Any = schema.get("maximum", schema.get("exclusiveMaximum", math.inf))
    step = schema.get("multipleOf", 1)
    near = math.floor(min(max(0, low), high) / step) * step
    for number in (near, near + step, near - step):
        if low <= number <= high and number not in (
            schema.get("exclusiveMinimum"),
            schema.get("exclusiveMaximum"),
        ):
            return number
    return near if whole else (low + high) / 2


def _distinct(items: list[JsonValue], schema: JsonValue) -> list[JsonValue]:
    if isinstance(schema, dict) and "enum" in schema:
        return list(schema["enum"][: len(items)])
    if type(items[0]) is str:
        return [f"{item}{n}" for n, item in enumerate(items)]
    return [item + n for n, item in enumerate(items)] if type(items[0]) is int else items
