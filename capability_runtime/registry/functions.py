"""Python functions as capabilities: the decorator, and what a signature says."""

import functools
import inspect
import re
from collections.abc import Callable
from typing import Annotated, Any, NotRequired, TypeVar, cast, get_args, overload

from pydantic import ConfigDict, Field, PydanticUserError, TypeAdapter, ValidationError, with_config
from pydantic.fields import FieldInfo
from typing_extensions import TypedDict, get_type_hints

from capability_runtime.errors import ConfigError
from capability_runtime.protocol.context import ExecutionContext
from capability_runtime.specs.capabilities import FunctionSpec
from capability_runtime.specs.schemas import mismatch_from, python_schema
from capability_runtime.specs.values import BadValue, JsonObject, clone, to_json

F = TypeVar("F", bound=Callable[..., Any])

_SPEC = "__capability_spec__"
_SECTION = re.compile(r"^(?:Args|Arguments|Parameters|Returns|Raises):\s*$", re.MULTILINE)


@overload
def function(code: F, /, **fields: Any) -> F: ...
@overload
def function(**fields: Any) -> Callable[[F], F]: ...
def function(code: Callable[..., Any] | None = None, /, **fields: Any) -> Any:
    """Makes a function registrable, and leaves it callable. `fields` are `FunctionSpec`'s."""
    if code is None:
        return lambda code: function(code, **fields)

    def call(*args: Any, **kwargs: Any) -> Any:
        return code(*args, **kwargs)

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        return await code(*args, **kwargs)

    # A wrapper, so that one function can be registered under two ids.
    marked = functools.wraps(code)(call_async if is_async(code) else call)
    setattr(marked, _SPEC, FunctionSpec(**{"id": _name(code), **fields, "run": marked}))
    return marked


def spec_of(code: Callable[..., Any]) -> FunctionSpec:
    """The spec of a function, whether or not it was decorated."""
    if spec := declared_spec(code):
        return spec.model_copy(update={"run": code})  # `code` may since have been bound or wrapped
    return FunctionSpec(id=_name(code), run=code)


def declared_spec(code: Callable[..., Any]) -> FunctionSpec | None:
    return getattr(code, _SPEC, None)


def _name(code: Callable[..., Any]) -> str:
    return getattr(code, "__name__", type(code).__name__)


def is_async(code: Callable[..., Any]) -> bool:
    return inspect.iscoroutinefunction(code) or inspect.iscoroutinefunction(type(code).__call__)


class PythonCode:
    """A function, with the schemas and the description that its signature and docstring give."""

    def __init__(self, code: Callable[..., Any]) -> None:
        """Raises `ConfigError` for a signature that an input's fields cannot fill."""
        self.call = code
        self.is_async = is_async(code)
        self.context_parameter: str | None = None
        described = _described(code)
        self._doc = inspect.cleandoc(described.__doc__ or "")
        self.description = _SECTION.split(self._doc)[0].strip() or None
        if inspect.isgeneratorfunction(described) or inspect.isasyncgenfunction(described):
            raise ConfigError("a generator cannot be a function; return a list")
        try:
            hints = get_type_hints(described, include_extras=True)
            self._arguments = self._read_parameters(inspect.signature(code), hints)
            self.input_schema = python_schema(self._arguments, "validation")
            self.input_schema.pop("title", None)
        except PydanticUserError as error:
            reason = error.message.split(". ")[0]
            raise ConfigError(
                f"a parameter's type has no JSON form ({reason}); pass such objects through `deps`"
            ) from None
        except (NameError, TypeError, ValueError) as error:
            raise ConfigError(f"cannot read the function's signature: {error}") from None
        self.output_schema = _output_schema(hints.get("return", Any))

    def arguments(self, input: JsonObject) -> dict[str, Any]:
        """Keyword arguments of the annotated types, sharing nothing with `input`."""
        try:
            return self._arguments.validate_python(clone(input))
        except ValidationError as error:
            raise mismatch_from(error) from None

    def _read_parameters(
        self, signature: inspect.Signature, hints: dict[str, Any]
    ) -> TypeAdapter[dict[str, Any]]:
        fields, config = {}, ConfigDict(extra="forbid")
        for name, parameter in signature.parameters.items():
            hint = hints.get(name, Any)
            if hint is ExecutionContext or ExecutionContext in get_args(hint):
                self.context_parameter = name
            elif parameter.kind is parameter.VAR_KEYWORD:
                config = ConfigDict(extra="allow")
            elif parameter.kind is parameter.POSITIONAL_ONLY:
                raise ConfigError(f"parameter '{name}' is positional-only; inputs are keywords")
            elif parameter.kind is not parameter.VAR_POSITIONAL:
                fields[name] = self._field(name, hint, parameter.default)
        arguments: Any = cast(Any, TypedDict)("Input", fields)
        return TypeAdapter(with_config(config)(arguments))

    def _field(self, name: str, hint: Any, default: Any) -> Any:
        if default is None:
            hint = hint | None
        if note := re.search(rf"^[ \t]+{name}(?: \(.*?\))?: (.+)", self._doc, re.MULTILINE):
            hint = Annotated[hint, Field(description=note[1])]
        if default is inspect.Parameter.empty:
            return hint
        if isinstance(default, FieldInfo):
            return Annotated[hint, default]
        try:
            to_json(default)
        except BadValue:
            return NotRequired[hint]
        return Annotated[hint, Field(default=default)]


def _described(code: Callable[..., Any]) -> Callable[..., Any]:
    """The function that holds a callable's annotations and docstring."""
    code = inspect.unwrap(code)
    if isinstance(code, functools.partial):
        return _described(code.func)
    return code if inspect.isroutine(code) else type(code).__call__


def _output_schema(hint: Any) -> JsonObject | None:
    if hint is Any or hint is object:
        return None
    try:
        return python_schema(TypeAdapter(hint), "serialization")
    except PydanticUserError:
        return None  # what it really returns is still checked for being JSON
