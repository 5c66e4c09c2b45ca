"""Enforces a JSON Schema, describes what does not fit it, and makes samples that do."""

import math
from collections.abc import Iterator
from functools import cached_property
from itertools import chain, islice
from typing import Any, cast

import jsonschema_rs
from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaMode, JsonSchemaValue, NoDefault
from pydantic_core import core_schema

from capability_runtime.errors import suggest
from capability_runtime.specs import values
from capability_runtime.specs.shorthand import allow_null, validator
from capability_runtime.specs.values import BadValue, JsonObject, JsonValue, clone, short_repr

MAX_FAULTS = 50


class Mismatch(ValueError):
    """A value does not fit a schema."""

    def __init__(self, faults: list[BadValue]) -> None:
        self.faults = faults

    def __str__(self) -> str:
        return "; ".join(map(str, self.faults))


class Schema:
    """A JSON Schema, ready to use. A pydantic `model` adds its own validators."""

    def __init__(
        self,
        json: JsonObject,
        model: type[BaseModel] | None = None,
        *,
        fill_defaults: bool = True,
        is_python: bool = False,
    ) -> None:
        self.json = json
        self._model, self._is_python = model, is_python
        self._has_defaults = fill_defaults and '"default":' in values.encode(json)

    @cached_property
    def shape(self) -> JsonObject:
        """The schema for the check. A Python class accepts extra fields, but none can be read."""
        shape: JsonObject = _closed(self.json) if self._is_python else self.json
        return shape

    def with_defaults(self, value: JsonValue) -> JsonValue:
        return self._fill(value, self.json)

    @cached_property
    def _validator(self) -> jsonschema_rs.Validator:
        return validator(self.json)

    def accept(self, value: JsonValue) -> JsonValue:
        """Return `value` with its defaults filled in. Raises `Mismatch` if it does not fit."""
        if self._has_defaults:
            value = self._fill(value, self.json)
        if not self._validator.is_valid(value):
            faults = chain.from_iterable(map(self._describe, self._validator.iter_errors(value)))
            raise Mismatch(list(islice(faults, MAX_FAULTS)))
        if self._model:
            try:
                self._model.model_validate_json(values.encode(value))
            except ValidationError as error:
                raise mismatch_from(error) from None
        return value

    def _fill(self, value: JsonValue, schema: JsonValue) -> JsonValue:
        if not isinstance(schema, dict) or not isinstance(value, dict | list):
            return value
        schema = resolve(schema, self.json)
        options = [option for option in schema.get("anyOf", ()) if option != {"type": "null"}]
        if len(options) == 1:
            return self._fill(value, options[0])
        if isinstance(value, list):
            return [self._fill(item, schema.get("items")) for item in value]
        filled = dict(value)
        for name, field in schema.get("properties", {}).items():
            if name in value:
                filled[name] = self._fill(value[name], field)
            elif isinstance(field, dict) and "default" in field:
                filled[name] = self._fill(clone(field["default"]), field)
        return filled

    def _describe(self, error: jsonschema_rs.ValidationError) -> Iterator[BadValue]:
        at, details, value = tuple(error.instance_path), error.kind.as_dict(), error.instance
        match error.kind.name:
            case "required":
                yield BadValue(f"missing field '{details['property']}'", at)
            case "additionalProperties":
                known = self._at(error.schema_path[:-1]).get("properties", {})
                for name in details["unexpected"]:
                    message = f"unknown field '{name[:80]}'{suggest(name, known)}"
                    yield BadValue(message, (*at, name))
            case "type":
                wanted = " or ".join(details["types"])
                found = "null" if value is None else f"{values.kind_of(value)} {short_repr(value)}"
                yield BadValue(f"expected {wanted}, got {found}", at)
            case "anyOf":
                wanted = short_repr(self._at(error.schema_path), 200)
                yield BadValue(f"{short_repr(value)} fits none of {wanted}", at)
            case _ if len(error.message) > 300:  # it quotes the whole value
                yield BadValue(f"{error.message[:100]} … {error.message[-150:]}", at)
            case _:
                yield BadValue(error.message, at)

    def _at(self, path: list[str | int]) -> JsonValue:
        part: JsonValue = self.json
        try:
            for key in path:
                part = resolve(part, self.json) if key == "$ref" else part[key]
        except LookupError:
            return {}
        return part


def _closed(part: JsonValue) -> JsonValue:
    if isinstance(part, list):
        return list(map(_closed, part))
    if not isinstance(part, dict):
        return part
    inner = {key: _closed(value) for key, value in part.items()}
    is_class = part.get("type") == "object" and "properties" in part
    return {"additionalProperties": False, **inner} if is_class else inner


def resolve(schema: JsonObject, root: JsonObject) -> JsonObject:
    """`schema` with its `$ref`, if it has one, replaced by the target."""
    if "$ref" not in schema:
        return schema
    target: JsonValue = root
    for key in schema["$ref"].split("/")[1:]:
        target = target.get(key, {}) if isinstance(target, dict) else {}
    own = {key: value for key, value in schema.items() if key != "$ref"}
    return {**target, **own} if isinstance(target, dict) else own


def mismatch_from(error: ValidationError) -> Mismatch:
    return Mismatch([BadValue(item["msg"], item["loc"]) for item in error.errors()[:MAX_FAULTS]])


def python_schema(adapter: TypeAdapter[Any], mode: JsonSchemaMode) -> JsonObject:
    """JSON Schema for a Python type, with references written out for models and the check."""
    root = adapter.json_schema(mode=mode, schema_generator=_Generator)
    recursive = False

    def inline(part: JsonValue, within: tuple[str, ...]) -> JsonValue:
        nonlocal recursive
        if isinstance(part, list):
            return [inline(item, within) for item in part]
        if not isinstance(part, dict):
            return part
        if not isinstance(reference := part.get("$ref"), str):
            return {key: inline(value, within) for key, value in part.items()}
        if reference in within:
            recursive = True
            return part
        return inline(resolve(part, root), (*within, reference))

    schema: JsonObject = inline({key: root[key] for key in root if key != "$defs"}, ())
    return {**schema, "$defs": root["$defs"]} if recursive else schema


class _Generator(GenerateJsonSchema):
    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}

    def field_title_should_be_set(self, schema: object) -> bool:
        return False  # a title that repeats the field's name only costs tokens

    def sort(self, value: JsonSchemaValue, parent_key: str | None = None) -> JsonSchemaValue:
        return value

    def get_default_value(self, schema: core_schema.WithDefaultSchema) -> Any:
        factory = schema.get("default_factory")
        if factory and not schema.get("default_factory_takes_data"):
            # Only a fixed collection: an id or a time would differ when the run resumes.
            one, other = cast(Any, factory)(), cast(Any, factory)()
            return one if isinstance(one, list | dict) and one == other else NoDefault
        return super().get_default_value(schema)

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        field = super().default_schema(schema)
        try:
            values.to_json(field.get("default"))
        except BadValue:
            del field["default"]
        return allow_null(field) if field.get("default", ...) is None else field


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
            names = [*(() if sparse else fields), *schema.get("required", ())]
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
            text = text.ljust(min(schema.get("minLength", 0), MAX_SIZE), "x")
            return text[: schema.get("maxLength")]
    return None


def _number(schema: JsonObject, *, whole: bool) -> JsonValue:
    low: Any = schema.get("minimum", schema.get("exclusiveMinimum", -math.inf))
    high: Any = schema.get("maximum", schema.get("exclusiveMaximum", math.inf))
    step = schema.get("multipleOf", 1)
    near = math.floor(min(max(0, low), high) / step) * step
    excluded = schema.get("exclusiveMinimum"), schema.get("exclusiveMaximum")
    for number in (near, near + step, near - step):
        if low <= number <= high and number not in excluded:
            return number
    return near if whole else (low + high) / 2


def _distinct(items: list[JsonValue], schema: JsonValue) -> list[JsonValue]:
    if isinstance(schema, dict) and "enum" in schema:
        return list(schema["enum"][: len(items)])
    if type(items[0]) is str:
        return [f"{item}{n}" for n, item in enumerate(items)]
    return [item + n for n, item in enumerate(items)] if type(items[0]) is int else items
