"""A place in a run, with the call that it belongs to and the names that expressions see there."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeAlias

from anyio.lowlevel import checkpoint
from msgspec import Struct

from capability_runtime.errors import ErrorCode, LoopBreakerError
from capability_runtime.execution.run import Run
from capability_runtime.protocol.events import CallStarted
from capability_runtime.registry.capability import Capability
from capability_runtime.specs import paths
from capability_runtime.specs.expressions import Scope
from capability_runtime.specs.results import CapabilityResult, Wait
from capability_runtime.specs.values import JsonObject, JsonValue, canonical, digest

Executor: TypeAlias = Callable[["Position"], Awaitable[CapabilityResult | None]]
"""Runs the call at a position. There is one for each kind of capability."""


class Call(Struct):
    """One call, with its input checked and converted into what will really run."""

    capability: Capability
    given: JsonObject
    """The input as the caller gave it, with the defaults of a written schema."""
    intent: CallStarted
    """Its `input` and `hash` are those of the converted input."""
    has_ended: bool = False
    """The journal has this call's outcome, so its input has not been converted."""
    arguments: dict[str, Any] | None = None
    """What a Python function is called with."""
    fault: Exception | None = None
    """What the conversion raised."""
    traceback: str | None = None
    """That of the exception with which the call has failed."""

    @property
    def shown(self) -> JsonObject:
        """What conditions, rules and approvers see: the converted input, with every default."""
        schema, input = self.capability.input, self.intent.input
        shown: JsonObject = schema.with_defaults(input) if schema else input
        return shown


class Position:
    """Every step has one, so what most of them never need is made on demand."""

    call: Call
    """The call that runs here. Only a position that `enter` has made has one."""
    is_over = False
    """That call has ended, so no more can be made in its name."""
    is_unused = False
    """This is a new `child`, at whose own path no call has been made yet."""
    iterations = 0
    emitted = 0
    nested_calls: "NestedCalls | None" = None
    _root: "Position | None" = None

    def __init__(
        self,
        run: Run,
        executors: Mapping[str, Executor],
        path: str,
        chain: tuple[str, ...],
        scope: Scope,
    ) -> None:
        self.run, self.executors, self.path, self.scope = run, executors, path, scope
        self.chain = chain
        """The ids of the enclosing calls, the outermost first."""

    def at(self, path: str, scope: Scope | None = None) -> "Position":
        return Position(self.run, self.executors, path, self.chain, scope or self.scope)

    def block(self, path: str, names: Scope) -> "Position":
        """Return the position of a nested block, whose steps those outside cannot see."""
        inner = {"steps": dict(self.scope["steps"]), "results": dict(self.scope["results"])}
        return self.at(path, {**self.scope, **names, **inner})

    def enter(self, call: Call) -> "Position":
        """Return the position inside a call that is made at this path."""
        chain = (*self.chain, call.capability.id)
        scope = {"input": call.given, "run": {"id": self.run.id}}
        callee = Position(self.run, self.executors, self.path, chain, scope)
        callee.call = call
        return callee

    def child(self, key: str | int) -> "Position":
        """Return a position beneath this one that still belongs to the same call."""
        child = self.at(paths.join(self.path, key))
        child._root, child.is_unused = self.root, True
        return child

    def child_for_call(self, id: str, input: JsonValue) -> "Position":
        """Return a place for a call that was given no key, in whatever order such calls come."""
        key, seen = f"{id}-{digest(canonical(input))[:8]}", self.calls.seen
        seen[self.path, key] += 1
        return self.child(key).child(seen[self.path, key] - 1)

    @property
    def root(self) -> "Position":
        """The position that this one was made from by `child`."""
        return self._root or self

    @property
    def intent(self) -> CallStarted | None:
        call: Call | None = getattr(self.root, "call", None)
        return call.intent if call else None

    @property
    def calls(self) -> "NestedCalls":
        root = self.root
        root.nested_calls = root.nested_calls or NestedCalls()
        return root.nested_calls

    def fail(self, code: ErrorCode, message: str) -> CapabilityResult:
        return CapabilityResult.failure(self.path, code, message)

    def tick(self) -> None:
        """Count one iteration of a loop, and halt the run if there have been too many."""
        # A resumed run counts here from the start again, so only the highest count is kept.
        run, root = self.run, self.root
        root.iterations += 1
        if root.iterations > run.iterations_by_call.get(root.path, 0):
            run.iterations_by_call[root.path] = root.iterations
            run.iterations += 1
        if run.iterations > (limit := run.config.max_total_loop_iterations):
            message = f"the run's loops went past {limit:,} iterations (max_total_loop_iterations)"
            raise run.halt(LoopBreakerError(message), self.path)


class NestedCalls:
    """The calls that one function or engine makes, perhaps from several tasks."""

    def __init__(self) -> None:
        self.seen: Counter[tuple[str, str]] = Counter()
        self.waits: list[Wait] = []
        self.causes: list[str] = []
        self.running = 0
        self.is_suspending = False
        self._ended = asyncio.Event()

    async def track(self, work: Awaitable[CapabilityResult]) -> CapabilityResult:
        self.running += 1
        try:
            result = await work
        finally:
            self.running -= 1
            self._ended.set()
        self.causes += result.causes
        return result

    async def wait_idle(self) -> None:
        await checkpoint()  # sibling tasks may not have begun yet
        while self.running:
            self._ended.clear()
            await self._ended.wait()
