"""Reads a Python function's schemas from its signature, and converts its arguments."""

import collections.abc
import dataclasses
import functools
import inspect
import operator
import re
import sys
import types
import typing
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, Any, NotRequired, Required, cast, get_args, get_origin

import msgspec.json
import pydantic
import typing_extensions
from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, TypeAdapter
from pydantic.fields import FieldInfo

from capability_runtime.errors import ConfigError
from capability_runtime.protocol.context import ExecutionContext
from capability_runtime.specs import values
from capability_runtime.specs.schemas import mismatch_from, python_schema
from capability_runtime.specs.shorthand import allow_null
from capability_runtime.specs.values import BadValue, JsonObject, JsonValue, to_json

LOCAL_TYPES = "__caprt_types__"
"""The attribute in which `@function` keeps the classes of the enclosing function."""

MARKED = "__caprt_wrapper__"
"""The attribute that identifies the wrapper of `@function`, even if another wrapper copies it."""

_SECTION = re.compile(r"^(?:Args|Arguments|Parameters|Returns|Raises):\s*$", re.MULTILINE)
# What is commonly imported only under TYPE_CHECKING.
_TYPING_NAMES = {**vars(typing), **vars(collections.abc), "ExecutionContext": ExecutionContext}
_EMPTY = inspect.Parameter.empty
_TypedDict = cast(Any, typing_extensions.TypedDict)


def is_async(code: Callable[..., Any]) -> bool:
    return inspect.iscoroutinefunction(code) or inspect.iscoroutinefunction(type(code).__call__)


@dataclass(frozen=True, slots=True)
class ConvertInContext:
    """In `Annotated`: converts an argument once it is valid, before any approval sees it."""

    convert: Callable[[Any, Any], Any]
    """It is given the argument, and the position in the run from which the call is made."""


class PythonCode:
    def __init__(self, code: Callable[..., Any]) -> None:
        """Raises `ConfigError` for a signature that an input's fields cannot fill."""
        self.call = code
        is_marked = getattr(code, MARKED, None) is code
        self.body: Callable[..., Any] = cast(Any, code).__wrapped__ if is_marked else code
        """The function without the wrapper that `@function` has put around it."""
        self.is_async = is_async(code)
        self.context_parameter: str | None = None
        self._converters: dict[str, ConvertInContext] = {}
        described, self._bound = _described(code)
        self._names = (
            _TYPING_NAMES | getattr(code, LOCAL_TYPES, {}) | getattr(described, "__globals__", {})
        )
        self._doc = inspect.cleandoc(described.__doc__ or "")
        self.description = _SECTION.split(self._doc)[0].strip() or None
        if inspect.isgeneratorfunction(described) or inspect.isasyncgenfunction(described):
            raise ConfigError("a generator cannot be a function; return a list")
        try:
            signature = inspect.signature(code)
        except (TypeError, ValueError) as error:
            raise ConfigError(f"cannot read the function's signature: {error}") from None
        self._read_parameters(signature)
        self._read_return(signature.return_annotation)

    def arguments(self, input: JsonObject, caller: object) -> dict[str, Any]:
        """Keyword arguments of the annotated types, sharing nothing with `input`."""
        try:
            arguments = self._validate(msgspec.json.encode(input))
        except pydantic.ValidationError as error:
            raise mismatch_from(error) from None
        for name, converter in self._converters.items():
            if name in arguments:
                arguments[name] = converter.convert(arguments[name], caller)
        return arguments

    def input_of(self, arguments: dict[str, Any], given: JsonObject) -> JsonObject:
        """Return as JSON the `arguments` that were converted from `given`."""
        input = {}
        for name, value in arguments.items():
            field = self._field_names.get(name, name)
            input[field] = value if type(value) in _UNCHANGED else as_json(value, given.get(field))
        return input

    def output(self, value: object) -> object:
        """Convert a returned set, URL or the like to the JSON form that its schema promises."""
        if self._returns:
            with suppress(ValueError):  # then it is refused as it is, with its place named
                return self._returns.dump_python(value, mode="json", by_alias=True, warnings=False)
        return value

    def _read_parameters(self, signature: inspect.Signature) -> None:
        fields, defaults, config = {}, {}, ConfigDict(extra="forbid")
        for name, parameter in signature.parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                config = ConfigDict(extra="forbid" if self._bound else "allow")
            elif parameter.kind is parameter.VAR_POSITIONAL or name in self._bound:
                continue
            elif (field := self._field(parameter)) is not None:
                fields[name], defaults[name] = field, parameter.default
        arguments = TypeAdapter(pydantic.with_config(config)(_TypedDict("Input", fields)))
        self._validate: Callable[[bytes], dict[str, Any]] = arguments.validator.validate_json
        self.input_schema = python_schema(arguments, "validation")
        self.input_schema.pop("title", None)
        properties = self.input_schema["properties"]
        self._field_names = dict(zip(fields, properties, strict=False))
        # Defaults are only shown. The function gets Python's own, which JSON may not represent.
        for name, default in defaults.items():
            with suppress(BadValue):
                shown = {**properties[name], "default": to_json(default)}
                properties[name] = allow_null(shown) if default is None else shown

    def _field(self, parameter: inspect.Parameter) -> Any:
        """Return a parameter's type as an input field, or `None` if it is not part of the input."""
        name, default = parameter.name, parameter.default
        try:
            hint = self._resolve(parameter.annotation)
            if hint is ExecutionContext or ExecutionContext in get_args(hint):
                self.context_parameter = name
                return None
            if parameter.kind is parameter.POSITIONAL_ONLY:
                raise ConfigError(f"parameter '{name}' is positional-only; inputs are keywords")
            TypeAdapter(hint).json_schema()
        except (PydanticUserError, NameError, ConfigError) as error:
            if default is not _EMPTY:
                return None
            raise ConfigError(_unusable(name, error)) from None
        for note in getattr(hint, "__metadata__", ()):
            if isinstance(note, ConvertInContext):
                self._converters[name] = note
        if default is None:
            hint = hint | None
        if note := re.search(rf"^[ \t]+{name}(?: \(.*?\))?: (.+)", self._doc, re.MULTILINE):
            hint = Annotated[hint, Field(description=note[1])]
        if isinstance(default, FieldInfo):
            return Annotated[hint, default]
        return hint if default is _EMPTY else NotRequired[hint]

    def _read_return(self, annotation: Any) -> None:
        self.output_schema: JsonObject | None = None
        self._returns: TypeAdapter[Any] | None = None
        with suppress(PydanticUserError, NameError):  # what it returns must still be JSON
            adapter = TypeAdapter(self._resolve(annotation))
            self.output_schema = python_schema(adapter, "serialization") or None
            if re.search(r'"(uniqueItems|format)":', values.encode(self.output_schema)):
                self._returns = adapter

    def _resolve(self, annotation: Any) -> Any:
        if annotation is _EMPTY:
            return Any
        holder = types.SimpleNamespace(__annotations__={"hint": annotation})
        try:
            hints = typing.get_type_hints(holder, self._names, include_extras=True)
            return _portable(hints["hint"])
        except (AttributeError, SyntaxError, TypeError) as error:
            raise NameError(str(error)) from None


def _unusable(name: str, error: Exception) -> str:
    if isinstance(error, ConfigError):
        return str(error)
    if isinstance(error, NameError):
        return (
            f"the type of parameter '{name}' is unknown ({error}); import it outside TYPE_CHECKING"
        )
    return f"the type of parameter '{name}' has no JSON form; pass such objects through `deps`"


def _described(code: Callable[..., Any]) -> tuple[Callable[..., Any], set[str]]:
    """The function that holds a callable's docstring, and the keywords that are already bound."""
    code = inspect.unwrap(code)
    if isinstance(code, functools.partial):
        inner, bound = _described(code.func)
        return inner, bound | code.keywords.keys()
    return (code if inspect.isroutine(code) else type(code).__call__), set()


def _portable(hint: Any, within: tuple[Any, ...] = ()) -> Any:
    """Before Python 3.12, pydantic takes a TypedDict only from typing_extensions."""
    if sys.version_info >= (3, 12):
        return hint
    if typing.is_typeddict(hint):
        if hint in within:
            return dict[str, Any]
        fields = {}
        for key, field in typing.get_type_hints(hint, include_extras=True).items():
            is_marked = get_origin(field) in (Required, NotRequired)
            is_optional = not is_marked and key not in hint.__required_keys__
            field = _portable(field, (*within, hint))
            fields[key] = NotRequired[field] if is_optional else field
        return _TypedDict(hint.__name__, fields)
    origin, arguments = get_origin(hint), get_args(hint)
    changed = tuple(_portable(argument, within) for argument in arguments)
    if all(map(operator.is_, arguments, changed)):
        return hint
    if origin is types.UnionType:
        return functools.reduce(operator.or_, changed)
    return origin[changed if len(changed) > 1 else changed[0]]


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
    if isinstance(value, pydantic.RootModel):
        return as_json(value.root, given)
    if isinstance(value, pydantic.Secret | pydantic.SecretStr | pydantic.SecretBytes):
        return given
    if (fields := _fields(value)) is not None:
        known = given if isinstance(given, dict) else {}
        return {name: as_json(item, known.get(name)) for name, item in fields.items()}
    if isinstance(value, set | frozenset):
        return sorted((as_json(item, None) for item in value), key=values.canonical)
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
            key if type(key) is str else values.as_text(as_json(key, str(key))): item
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
    choices = alias.choices if isinstance(alias, pydantic.AliasChoices) else [alias]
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
    sides = given, earlier, converted
    if all(isinstance(side, list) and len(side) == len(given) for side in sides):
        return list(map(with_defaults_from, earlier, given, converted))
    if not all(isinstance(side, dict) for side in sides):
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
