"""Turns converted arguments back into JSON, so that approvals see what will really run."""

import dataclasses
from collections import deque
from collections.abc import Mapping
from decimal import Decimal

from pydantic import AliasChoices, BaseModel, RootModel, Secret, SecretBytes, SecretStr
from pydantic.fields import FieldInfo

from capability_runtime.specs.values import BadValue, JsonValue, as_text, canonical, to_json

_UNCHANGED = frozenset({str, int, bool, type(None)})
_TEXTUAL = ("pydantic.networks", "ipaddress")


def as_json(value: object, given: JsonValue) -> JsonValue:
    """The JSON form of `value`, which was converted from `given`.

    Fields have the names that the caller uses. A model's own serializers are not used, since they
    may hide or reword a field. What has no JSON form is shown as it was given.
    """
    if type(value) in _UNCHANGED:
        return value
    if isinstance(value, Decimal):
        return _number(value, given)
    if isinstance(value, RootModel):
        return as_json(value.root, given)
    if isinstance(value, Secret | SecretStr | SecretBytes):
        return given
    if (fields := _fields(value)) is not None:
        known = given if isinstance(given, dict) else {}
        return {name: as_json(item, known.get(name)) for name, item in fields.items()}
    if isinstance(value, set | frozenset):
        return sorted((as_json(item, None) for item in value), key=canonical)
    if isinstance(value, list | tuple | deque):
        items = given if isinstance(given, list) and len(given) == len(value) else None
        return [as_json(item, items[n] if items else None) for n, item in enumerate(value)]
    try:
        return to_json(value)
    except BadValue:
        return str(value) if type(value).__module__.startswith(_TEXTUAL) else given


def _number(value: Decimal, given: JsonValue) -> JsonValue:
    """A condition must be able to compare an amount. It is text only if no number is exact."""
    if not value.is_finite():
        return str(value)
    for number in (given, float(value)):
        if type(number) in (int, float) and Decimal(repr(number)) == value:
            return number
    return str(value)


def _fields(value: object) -> dict[str, object] | None:
    if isinstance(value, Mapping):
        return {
            key if type(key) is str else as_text(as_json(key, str(key))): item
            for key, item in value.items()
        }
    if isinstance(value, BaseModel):
        declared = type(value).model_fields.items()
        own = {_input_name(name, field): getattr(value, name) for name, field in declared}
        return own | (value.model_extra or {})
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    return None


def _input_name(name: str, field: FieldInfo) -> str:
    alias = field.validation_alias
    choices = alias.choices if isinstance(alias, AliasChoices) else [alias]
    return next((choice for choice in choices if isinstance(choice, str)), name)


def covers(value: JsonValue, part: JsonValue) -> bool:
    """Return whether `value` contains all of `part`. Its objects may have further fields."""
    if isinstance(value, dict) and isinstance(part, dict):
        return all(name in value and covers(value[name], item) for name, item in part.items())
    if isinstance(value, list) and isinstance(part, list):
        return len(value) == len(part) and all(map(covers, value, part))
    return bool(value == part)


def with_defaults_from(earlier: JsonValue, given: JsonValue, converted: JsonValue) -> JsonValue:
    """Return `given`, plus the `earlier` value of each default that has since changed."""
    if all(
        isinstance(side, list) and len(side) == len(given) for side in (given, earlier, converted)
    ):
        return list(map(with_defaults_from, earlier, given, converted))
    if not all(isinstance(side, dict) for side in (given, earlier, converted)):
        return given
    return given | {
        name: with_defaults_from(then, given[name], converted[name]) if name in given else then
        for name, then in earlier.items()
        if name in converted and converted[name] != then
    }


def unconverted(edited: JsonValue, shown: JsonValue, given: JsonValue) -> JsonValue:
    """Return an edit of `shown` with unedited parts as `given`, so none is converted twice."""
    if all(isinstance(side, dict) for side in (edited, shown, given)):
        return {
            name: unconverted(item, shown[name], given[name])
            if name in shown and name in given
            else item
            for name, item in edited.items()
        }
    if all(isinstance(side, list) and len(side) == len(edited) for side in (edited, shown, given)):
        return list(map(unconverted, edited, shown, given))
    return given if edited == shown else edited
