"""A position in a run, and what code at that position may do."""

import asyncio
import threading
from collections import Counter
from collections.abc import Awaitable
from functools import cached_property
from typing import Any

import anyio.from_thread
from anyio.lowlevel import checkpoint

from capability_runtime.errors import CallFailedError, ErrorCode, LoopBreakerError
from capability_runtime.execution.calls import Call
from capability_runtime.execution.guards import Guards
from capability_runtime.execution.invoke import invoke
from capability_runtime.execution.run import Run
from capability_runtime.protocol.events import CallStarted, Custom
from capability_runtime.specs import paths
from capability_runtime.specs.expressions import Scope
from capability_runtime.specs.results import FAILED, PENDING, CapabilityResult, Wait
from capability_runtime.specs.values import BadValue, JsonValue, canonical, clone, digest


class Unwind(BaseException):
    """Takes a caller out of the way while its callee waits. `except Exception` lets it pass."""


class Context:
    """Implements `ExecutionContext`. Every step has one, so most of it is made on demand."""

    called: Call | None = None
    """The call whose body this is. Contexts that `child` makes find it through `home`."""
    _home: "Context | None" = None
    _calls: "_NestedCalls | None" = None
    _is_over = False
    is_free = False
    """No call has been made at this very path yet."""
    has_begun = True
    """False if the body was stopped while it was still waiting for a thread."""
    ticks = 0
    emitted = 0

    def __init__(self, run: Run, path: str, chain: tuple[str, ...], scope: Scope) -> None:
        self.run, self.path, self.chain, self.scope = run, path, chain, scope

    def at(self, path: str, scope: Scope | None = None) -> "Context":
        return Context(self.run, path, self.chain, scope or self.scope)

    def block(self, path: str, names: Scope) -> "Context":
        """For a nested block, whose steps those outside cannot see."""
        inner = {"steps": dict(self.scope["steps"]), "results": dict(self.scope["results"])}
        return self.at(path, {**self.scope, **names, **inner})

    def enter(self, id: str, call: Call) -> "Context":
        """For the body of a call at this path."""
        scope = {"input": call.given, "run": self.run.names}
        callee = Context(self.run, self.path, (*self.chain, id), scope)
        callee.called = call
        return callee

    def fail(self, code: ErrorCode, message: str) -> CapabilityResult:
        return CapabilityResult.failure(self.path, code, message)

    @property
    def home(self) -> "Context":
        return self._home or self

    @property
    def intent(self) -> CallStarted | None:
        return self.called.intent if self.called else None

    @property
    def is_effect(self) -> bool:
        return bool(self.home.intent and self.home.intent.effect)

    @property
    def run_id(self) -> str:
        return self.run.id

    @property
    def depth(self) -> int:
        return len(self.chain) - 1

    @property
    def owner(self) -> str | None:
        return self.run.state.started.owner

    @property
    def deps(self) -> Any:
        return self.run.deps

    @property
    def idempotency_key(self) -> str:
        hash = self.home.intent and self.home.intent.given_hash
        state = self.run.state
        generation = state.replaced[self.home.path]
        return digest(canonical([self.run.id, state.started.ts, self.path, hash, generation]))

    @cached_property
    def guards(self) -> Guards:
        return Guards(self)

    def tick(self) -> None:
        """Counts one iteration of a loop."""
        # A walk that passes here again starts its own count anew, so only the highest is kept.
        run, home = self.run, self.home
        home.ticks += 1
        if home.ticks > run.ticks.get(home.path, 0):
            run.ticks[home.path] = home.ticks
            run.iterations += 1
        if run.iterations > (limit := run.config.max_total_loop_iterations):
            message = f"the run's loops went past {limit:,} iterations (max_total_loop_iterations)"
            raise run.halt(LoopBreakerError(message), self.path)

    def child(self, key: str | int) -> "Context":
        child = self.at(paths.join(self.path, key))
        child._home, child.is_free = self.home, True
        return child

    def emit(self, name: str, data: JsonValue = None) -> None:
        event = Custom(self.path, self.run.redact(str(name)), self.run.sanitize_json(data))
        if threading.get_ident() != self.run.thread:
            anyio.from_thread.run_sync(self._emit, event)
        else:
            self._emit(event)

    def _emit(self, event: Custom) -> None:
        # An effect that runs again says it again. An engine that is only walked again does not.
        self.emitted += 1
        if self.is_effect or self.emitted > self.run.state.emitted[self.path]:
            self.run.journal.add(event)
            self.run.note_masked_output(self.path, event.value)

    def place_for(self, id: str, input: JsonValue) -> "Context":
        """A path for a call that was given none, whatever order concurrent calls come in."""
        key = f"{id}-{digest(canonical(input))[:8]}"
        seen = self.calls.seen
        seen[self.path, key] += 1
        return self.child(key).child(seen[self.path, key] - 1)

    async def call(self, id: str, input: JsonValue = None, key: str | None = None) -> JsonValue:
        if self.calls.is_unwinding:
            raise Unwind  # or a `finally` would act now, and be only replayed when it matters
        if self.home._is_over:
            raise CallFailedError(f"{self.path} has ended, so its context can call nothing more")
        try:
            input = self.run.sanitize_json(input)
        except BadValue as fault:
            message = f"{self.path}: bad input for {id}: {fault}"
            raise CallFailedError(message, ErrorCode.INVALID_INPUT) from None
        self.run.has_guests = True
        place = self.place_for(id, input) if key is None else self.child(key)
        self.run.note_masked_input(place.path, input)
        return await self.output_of(invoke(id, input, place), place)

    async def output_of(self, work: Awaitable[CapabilityResult], place: "Context") -> JsonValue:
        """Turns the result of work at `place` into a return value or an exception."""
        result = await self.calls.track(work)
        if result.status is FAILED:
            raise CallFailedError(result.error or "", result.error_code or ErrorCode.FUNCTION_ERROR)
        if result.status is not PENDING:
            return clone(result.output)
        if self.home.intent and self.home.intent.effect == "once":
            self.run.spans.cut(place.path, inclusive=True)
            raise CallFailedError(
                f"{place.path}: this call must wait ({result.waits[0].kind}), so {self.chain[-1]} "
                "would have to run again from its top; mark that function idempotent, or make "
                "the call a workflow step"
            )
        self.calls.waits += result.waits
        await self.calls.quiet()  # a wait never cancels its siblings
        self.calls.is_unwinding = True
        raise Unwind

    @property
    def calls(self) -> "_NestedCalls":
        home = self.home
        home._calls = home._calls or _NestedCalls()
        return home._calls

    @property
    def nested_causes(self) -> list[str]:
        return self._calls.causes if self._calls else []

    def is_unwound_by(self, error: BaseException) -> bool:
        if isinstance(error, BaseExceptionGroup):
            return any(map(self.is_unwound_by, error.exceptions))
        return isinstance(error, Unwind)

    def close(self) -> bool:
        """Whether the body has made any calls."""
        self._is_over = True
        return self._calls is not None

    async def finish_calls(self) -> CapabilityResult | None:
        """Lets calls that the body left behind end. Gives a `pending` result if any is waiting."""
        if self.calls.running:
            await self.calls.quiet()
        return CapabilityResult(PENDING, waits=self.calls.waits) if self.calls.waits else None


class _NestedCalls:
    """The calls that one body makes, perhaps from several tasks."""

    def __init__(self) -> None:
        self.seen: Counter[tuple[str, str]] = Counter()
        self.waits: list[Wait] = []
        self.causes: list[str] = []
        self.running = 0
        self.is_unwinding = False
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

    async def quiet(self) -> None:
        await checkpoint()  # sibling tasks may not have begun yet
        while self.running:
            self._ended.clear()
            await self._ended.wait()
