"""Hands a workflow to its engine, with the services that are the engine's only way to the world."""

from collections.abc import Awaitable, Callable, Collection, Coroutine, Mapping
from contextlib import aclosing
from dataclasses import replace
from functools import lru_cache
from typing import Any, cast

from capability_runtime.errors import ErrorCode, ExpressionError, suggest
from capability_runtime.execution import asking
from capability_runtime.execution.context import Context
from capability_runtime.execution.fan import Fan
from capability_runtime.execution.invoke import invoke
from capability_runtime.execution.steps.runner import StepRunner, block_result
from capability_runtime.protocol.context import ExecutionContext
from capability_runtime.protocol.engine import BlockRunner, StreamingEngine, WorkflowEngine
from capability_runtime.protocol.events import Custom, Event
from capability_runtime.registry.capability import Capability
from capability_runtime.specs.capabilities import WorkflowSpec
from capability_runtime.specs.results import FAILED, SUCCESS, CapabilityResult
from capability_runtime.specs.shorthand import expand_type
from capability_runtime.specs.steps import AnyStep, Branch
from capability_runtime.specs.values import BadValue, JsonObject, JsonValue, clone


class Workflows:
    """The executor for workflows. `engines` has one for each name, and the default under `None`."""

    def __init__(
        self, engines: Mapping[str | None, WorkflowEngine], written_order: BlockRunner
    ) -> None:
        self._engines = engines
        self._streaming = {
            name: engine for name, engine in engines.items() if isinstance(engine, StreamingEngine)
        }
        self._services = Services(written_order)

    async def __call__(
        self, capability: Capability, input: JsonObject, context: Context
    ) -> CapabilityResult:
        spec = capability.spec
        assert isinstance(spec, WorkflowSpec)
        context.scope |= {"steps": {}, "results": {}}
        given: dict[str, Any] = {
            "spec": spec,
            "input": clone(input),
            "context": context,
            "services": self._services,
        }
        result: object = None
        if engine := self._streaming.get(spec.engine):
            async with aclosing(cast(Any, engine.execute_stream(**given))) as stream:
                async for item in stream:
                    if isinstance(result := item, CapabilityResult):
                        break
                    _publish(item, context)
        else:
            result = await self._engines[spec.engine].execute(**given)
        if not isinstance(result, CapabilityResult):
            return context.fail(
                ErrorCode.ENGINE_ERROR, "the engine did not end with a CapabilityResult"
            )
        return result


def _publish(item: object, context: Context) -> None:
    if isinstance(item, Custom):
        context.emit(item.name, item.value)
    elif isinstance(item, Event):
        context.emit(item.type, item.data)
    else:
        name = item.get("type") or item.get("name") if isinstance(item, dict) else None
        context.emit(name or "engine", item)


def _own(context: ExecutionContext) -> Context:
    if not isinstance(context, Context):
        raise TypeError("pass the context that the engine was given, or one from its `child`")
    return context


class Services:
    """Implements `RuntimeServices`. The context that each method takes says which run it is for."""

    def __init__(self, written_order: BlockRunner) -> None:
        self._written_order = written_order
        self._runner = lru_cache(maxsize=16)(self._make_runner)

    def _make_runner(self, run_block: BlockRunner) -> StepRunner:
        def order(block: Branch, context: Context) -> Awaitable[CapabilityResult]:
            return run_block(block, context, self)

        return StepRunner(order)

    async def invoke(
        self, id: str, input: JsonValue, context: ExecutionContext
    ) -> CapabilityResult:
        own = _own(context)
        try:
            input = own.run.sanitize_json(input)
        except BadValue as fault:
            return own.fail(ErrorCode.INVALID_INPUT, f"bad input for {id}: {fault}")
        result = await own.calls.track(invoke(id, input, _claim(own, id, input)))
        return replace(result, output=clone(result.output), metadata=clone(result.metadata))

    def run_step(
        self, step: AnyStep, context: ExecutionContext, run_block: BlockRunner | None = None
    ) -> Coroutine[Any, Any, CapabilityResult]:
        return self._runner(run_block or self._written_order).run(step, _own(context))

    async def run_graph(
        self,
        needs: Mapping[str, Collection[str]],
        run: Callable[[str], Awaitable[CapabilityResult]],
        context: ExecutionContext,
    ) -> CapabilityResult:
        own, keys = _own(context), list(needs)
        number = {key: n for n, key in enumerate(keys)}
        for key, needed in ((one, other) for one in keys for other in needs[one]):
            if number.get(needed, len(keys)) >= number[key]:
                hint = suggest(needed, keys) if needed not in number else "; list it earlier"
                return own.fail(
                    ErrorCode.ENGINE_ERROR,
                    f"'{key}' needs '{needed}', which is not before it{hint}",
                )
        fan = Fan(
            own,
            keys,
            lambda n: run(keys[n]),
            cutoff=lambda n, result: n if result.status is FAILED else None,
            needs=[[number[needed] for needed in needs[key]] for key in keys],
        )
        if waiting := await fan.run():
            return waiting
        ended = {keys[n]: result for n, result in sorted(fan.ended.items())}
        if failure := next((result for result in ended.values() if result.status is FAILED), None):
            return fan.failure(failure)
        return CapabilityResult(SUCCESS, {key: result.output for key, result in ended.items()})

    def conclude(self, spec: WorkflowSpec, context: ExecutionContext) -> CapabilityResult:
        own = _own(context)
        if spec.output is None:
            return block_result(spec.steps, own)
        try:
            return CapabilityResult(SUCCESS, spec.make_output(own.scope))
        except ExpressionError as error:
            return own.fail(error.code, f"output: {error}")

    async def wait(
        self,
        prompt: str,
        context: ExecutionContext,
        *,
        answer: JsonValue = "string",
        expires_s: float | None = None,
    ) -> CapabilityResult:
        own, faults = _own(context), list[BadValue]()
        prompt, schema = own.run.redact(prompt), expand_type(answer, faults)
        if faults:
            return own.fail(ErrorCode.ENGINE_ERROR, f"bad answer type: {faults[0]}")
        result = await own.calls.track(
            asking.ask(_claim(own, "ask", prompt), prompt, schema, expires_s)
        )
        return replace(result, output=clone(result.output))

    async def decide(
        self, key: str, choose: Callable[[], JsonValue], context: ExecutionContext
    ) -> JsonValue:
        run, path, key = _own(context).run, context.path, f"engine.{key}"
        if (path, key) not in run.state.decisions:
            run.decide(path, key, run.sanitize_json(choose()))
        return clone(run.state.decisions[path, key])

    def emit(self, name: str, data: JsonValue, context: ExecutionContext) -> None:
        context.emit(name, data)


def _claim(context: Context, name: str, input: JsonValue) -> Context:
    """A new child's own path is used once. Any other call gets one beneath it."""
    place = context if context.is_free else context.place_for(name, input)
    place.is_free = False
    return place
