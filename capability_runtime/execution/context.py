"""The `ExecutionContext` that functions and engines are given."""

import threading
from collections.abc import Awaitable, Callable, Sequence
from functools import cached_property
from typing import Any, get_args

import anyio.from_thread

from capability_runtime.errors import CallFailedError, ErrorCode
from capability_runtime.execution.invoke import invoke
from capability_runtime.execution.loops import Loop
from capability_runtime.execution.outcomes import SuspendCaller
from capability_runtime.execution.position import Position
from capability_runtime.execution.run import format_exception
from capability_runtime.protocol.context import ExecutionContext
from capability_runtime.protocol.events import Custom
from capability_runtime.specs.results import FAILED, PENDING, CapabilityResult
from capability_runtime.specs.steps import FailStrategy
from capability_runtime.specs.values import BadValue, JsonValue, canonical, clone, digest


class Context:
    """Implements `ExecutionContext`, whose docstrings describe each member."""

    def __init__(self, position: Position) -> None:
        self.position, self.run, self.path = position, position.run, position.path

    @property
    def run_id(self) -> str:
        return self.run.id

    @property
    def depth(self) -> int:
        return len(self.position.chain) - 1

    @property
    def owner(self) -> str | None:
        return self.run.owner

    @property
    def deps(self) -> Any:
        return self.run.deps

    @property
    def idempotency_key(self) -> str:
        state, intent = self.run.state, self.position.intent
        call = intent and intent.given_hash, state.replaced[self.position.root.path]
        return digest(canonical([self.run.id, state.started.ts, self.path, *call]))

    @cached_property
    def guards(self) -> "Guards":
        return Guards(self.position)

    def child(self, key: str | int) -> "Context":
        return Context(self.position.child(key))

    def emit(self, name: str, data: JsonValue = None) -> None:
        event = Custom(self.path, self.run.redact(str(name)), self.run.sanitize_json(data))
        if threading.get_ident() != self.run.thread:
            anyio.from_thread.run_sync(self._emit, event)
        else:
            self._emit(event)

    def _emit(self, event: Custom) -> None:
        # A function that runs again emits again. An engine that is only resumed does not.
        position, intent = self.position, self.position.intent
        position.emitted += 1
        if (intent and intent.effect) or position.emitted > self.run.state.emitted[self.path]:
            self.run.journal.add(event)
            self.run.note_masked_output(self.path, event.value)

    async def call(self, id: str, input: JsonValue = None, key: str | None = None) -> JsonValue:
        position, self.run.has_foreign_scopes = self.position, True
        if position.calls.is_suspending:
            raise SuspendCaller  # or a `finally` would act now, and not when it matters
        if position.root.is_over:
            raise CallFailedError(f"{self.path} has ended, so its context can call nothing more")
        try:
            input = self.run.sanitize_json(input)
        except BadValue as fault:
            message = f"{self.path}: bad input for {id}: {fault}"
            raise CallFailedError(message, ErrorCode.INVALID_INPUT) from None
        place = position.child_for_call(id, input) if key is None else position.child(key)
        self.run.note_masked_input(place.path, input)
        return await self.output_of(invoke(id, input, place), place.path)

    async def output_of(self, work: Awaitable[CapabilityResult], path: str) -> JsonValue:
        """Return the output of the work at `path`. Raise its failure, or suspend the caller."""
        calls, intent = self.position.calls, self.position.intent
        result = await calls.track(work)
        if result.status is FAILED:
            raise CallFailedError(result.error or "", result.error_code or ErrorCode.FUNCTION_ERROR)
        if result.status is not PENDING:
            return clone(result.output)
        if intent and intent.effect == "once":
            self.run.lifecycle.close_cancelled(path, inclusive=True)
            raise CallFailedError(
                f"{path}: this call must wait ({result.waits[0].kind}), so {intent.capability} "
                "would have to run again from its top; mark that function idempotent, or make "
                "the call a workflow step"
            )
        calls.waits += result.waits
        await calls.wait_idle()  # a wait never cancels its siblings
        calls.is_suspending = True
        raise SuspendCaller


def host_context(root: Position, path: str) -> Context:
    """Return the context that the host's own callbacks are given."""
    return Context(
        Position(root.run, root.executors, path, (root.run.state.started.capability,), {})
    )


def position_of(context: ExecutionContext) -> Position:
    if not isinstance(context, Context):
        raise TypeError("pass the context that the engine was given, or one from its `child`")
    return context.position


class Guards:
    """Implements `ExecutionGuards` at one position of a run."""

    def __init__(self, position: Position) -> None:
        self._position, self._run, self._loops = position, position.run, 0

    @property
    def counter(self) -> int:
        return self._run.iterations

    def tick(self) -> None:
        self._position.tick()

    async def run_loop(
        self,
        *,
        items: Sequence[JsonValue],
        execute_fn: Callable[[JsonValue, int], Awaitable[CapabilityResult]],
        max_iterations: int | None = None,
        fail_strategy: FailStrategy = "abort",
        max_failures: int | None = None,
        concurrency: int = 1,
    ) -> CapabilityResult:
        if (
            fail_strategy not in get_args(FailStrategy)
            or concurrency < 1
            or (max_iterations or 0) < 0
        ):
            raise ValueError(
                "run_loop takes a fail_strategy of abort, skip or collect, a concurrency of 1 or "
                "more, and a max_iterations of 0 or more"
            )
        self._loops += 1
        self._run.has_foreign_scopes = True
        position = (
            self._position if self._loops == 1 else self._position.child(f"loop-{self._loops}")
        )

        async def run_item(item: JsonValue, index: int, path: str) -> CapabilityResult:
            try:
                result = await execute_fn(item, index)
            except Exception as error:  # an engine's own code
                if self._run.halted:
                    raise
                code = error.code if isinstance(error, CallFailedError) else ErrorCode.ENGINE_ERROR
                result = CapabilityResult.failure(
                    path, code, self._run.redact(format_exception(error))
                )
                result.causes += tuple(position.calls.causes)
            return (
                result if isinstance(result, CapabilityResult) else CapabilityResult(output=result)
            )

        loop = Loop(run_item, max_iterations, fail_strategy, max_failures, concurrency)
        return await loop.run(items, position)
