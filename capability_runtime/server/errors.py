"""Converts the package's errors to HTTP responses, and back."""

from capability_runtime.errors import (
    CapabilityNotFoundError,
    ConfigError,
    ConflictError,
    InvalidInputError,
    ManifestError,
    NotFoundError,
    Problem,
    ProblemsError,
    RuntimeFrameworkError,
    StoreError,
)
from capability_runtime.specs.values import JsonObject

_STATUS: dict[type[RuntimeFrameworkError], int] = {
    CapabilityNotFoundError: 404,
    NotFoundError: 404,
    ConflictError: 409,
    ManifestError: 409,
    InvalidInputError: 422,
    ConfigError: 422,
    StoreError: 503,
    RuntimeFrameworkError: 409,
}
_BY_NAME = {kind.__name__: kind for kind in _STATUS}


def to_wire(error: RuntimeFrameworkError) -> tuple[int, JsonObject]:
    kind = next(kind for kind in type(error).__mro__ if kind in _STATUS)
    problems = error.problems if isinstance(error, ProblemsError) else []
    return _STATUS[kind], error_body(
        str(error), kind.__name__, [str(problem) for problem in problems]
    )


def error_body(
    message: str, type: str = "HTTPError", problems: list[str] | None = None
) -> JsonObject:
    return {
        "error": message,
        "type": type,
        "problems": [{"message": text} for text in problems or ()],
    }


def from_wire(body: JsonObject) -> RuntimeFrameworkError:
    """Return the error in a response. A refusal by the HTTP layer becomes a `ConfigError`."""
    kind = _BY_NAME.get(body["type"], ConfigError)
    if issubclass(kind, ProblemsError):
        return kind(Problem(problem["message"]) for problem in body["problems"])
    return kind(body["error"])
