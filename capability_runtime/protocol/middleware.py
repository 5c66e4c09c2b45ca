"""The seam for a host's own code around every function call and model call."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from capability_runtime.protocol.chat import ChatReply, ChatRequest
from capability_runtime.protocol.context import ExecutionContext
from capability_runtime.specs.results import CapabilityResult
from capability_runtime.specs.values import JsonObject


@dataclass(frozen=True, slots=True)
class FunctionCall:
    """One call of a function, with its `path` and its run's `run_id`, `owner` and `deps`."""

    id: str
    """The id of the function."""
    input: JsonObject
    """A copy of what the function will run with. It may have been approved, so it cannot change."""
    path: str
    run_id: str
    owner: str | None
    deps: Any = field(repr=False)
    context: ExecutionContext = field(repr=False)
    """The context that the function gets."""


NextCall: TypeAlias = Callable[[FunctionCall], Awaitable[CapabilityResult]]
"""The `next` of a middleware's `call`. A failure of the function is a result, not an exception."""

NextModel: TypeAlias = Callable[[ChatRequest], Awaitable[ChatReply]]
"""The `next` of a middleware's `model`. It raises `ModelError` once retries and fallbacks fail."""
