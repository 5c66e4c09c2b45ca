"""The decorator that makes a Python function a capability."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, overload

from capability_runtime.errors import ConfigError
from capability_runtime.registry.signatures import LOCAL_TYPES, MARKED, is_async
from capability_runtime.specs.capabilities import FunctionSpec

F = TypeVar("F", bound=Callable[..., Any])

_SPEC = "__capability_spec__"


@overload
def function(code: F, /, **fields: Any) -> F: ...
@overload
def function(**fields: Any) -> Callable[[F], F]: ...
def function(code: Callable[..., Any] | None = None, /, **fields: Any) -> Any:
    """Make a Python function a capability that can be registered. It stays callable.

    Use it as `@function` or as `@function(approval=True)`. The keywords are the fields of
    `FunctionSpec`. By default the id is the function's name, the description is its docstring, and
    the schemas come from its annotations. Raises `ConfigError` if `code` is not callable.
    """
    # A postponed annotation can name a class that is local to the enclosing function. Only the
    # caller's frame has that class, and the frame may be gone by the time of registration.
    frame = inspect.currentframe()
    around = frame.f_back.f_locals if frame and frame.f_back else {}
    local_types = {name: value for name, value in around.items() if isinstance(value, type)}
    mark = functools.partial(_mark, fields=fields, local_types=local_types)
    return mark if code is None else mark(code)


def _mark(code: Callable[..., Any], fields: dict[str, Any], local_types: dict[str, type]) -> Any:
    if not callable(code):
        raise ConfigError(f"function() takes a function, not {code!r}; an id is given as id=...")

    def call(*args: Any, **kwargs: Any) -> Any:
        return code(*args, **kwargs)

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        return await code(*args, **kwargs)

    # A wrapper, so that one function can be registered under two ids.
    marked = functools.wraps(code)(call_async if is_async(code) else call)
    setattr(marked, _SPEC, FunctionSpec(**{"id": _name(code), **fields, "run": marked}))
    setattr(marked, LOCAL_TYPES, {**local_types, **getattr(code, LOCAL_TYPES, {})})
    setattr(marked, MARKED, marked)
    return marked


def spec_of(code: Callable[..., Any]) -> FunctionSpec:
    """Return the spec of a function, whether or not it was decorated."""
    if spec := declared_spec(code):
        return spec.model_copy(update={"run": code})  # `code` may since have been bound or wrapped
    return FunctionSpec(id=_name(code), run=code)


def declared_spec(code: Callable[..., Any]) -> FunctionSpec | None:
    return getattr(code, _SPEC, None)


def _name(code: Callable[..., Any]) -> str:
    return getattr(code, "__name__", type(code).__name__)
