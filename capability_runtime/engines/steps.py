"""Runs one step of any kind, and lets the later steps of its block refer to it."""

import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, ClassVar

from capability_runtime.engines.attempts import Attempt, with_retries, with_timeout
from capability_runtime.errors import ErrorCode, ExpressionError
from capability_runtime.execution import waits
from capability_runtime.execution.doubts import unless_in_doubt
from capability_runtime.execution.fan_out import FanOut
from capability_runtime.execution.invoke import invoke
from capability_runtime.execution.lifecycle import finished_event
from capability_runtime.execution.loops import Loop, announce, end_item
from capability_runtime.execution.position import Position
from capability_runtime.protocol.events import StepFinished, StepStarted
from capability_runtime.specs import paths
from capability_runtime.specs.expressions import holds
from capability_runtime.specs.results import FAILED, PENDING, SUCCESS, CapabilityResult
from capability_runtime.specs.shorthand import expand_type
from capability_runtime.specs.steps import (
    AnyStep,
    AskStep,
    Branch,
    ConditionalStep,
    FailStep,
    LoopStep,
    ParallelStep,
    RepeatStep,
    SleepStep,
    Step,
    ValueStep,
)
from capability_runtime.specs.values import BadValue, JsonValue, as_text, same, short_repr

MAX_SLEEP_S = 100 * 365 * 24 * 3600


def block_result(block: Branch, position: Position) -> CapabilityResult:
    """Return the result of the last step, in written order, that gave an output."""
    outputs, results = position.scope["steps"], position.scope["results"]
    for step in reversed(block):
        if step.id in outputs:
            return CapabilityResult(
                SUCCESS, outputs[step.id], metadata=results[step.id]["metadata"]
            )
    return CapabilityResult()


class StepRunner:
    """`order` runs the steps of a nested block, as the engine sees fit."""

    def __init__(self, order: Callable[[Branch, Position], Awaitable[CapabilityResult]]) -> None:
        self._order = order

    async def run(self, step: AnyStep, block: Position) -> CapabilityResult:
        id, kind, scope, lifecycle = step.id, step.kind, block.scope, block.run.lifecycle
        position = block.at(path := f"{block.path}/{id}")
        lifecycle.begin(StepStarted(path, id, kind))
        try:
            if step.when is not True and not holds(step.when, scope):
                lifecycle.end(skipped := StepFinished(path, "skipped"))
                scope["results"][id] = _summary(skipped)
                return CapabilityResult()
            if step.timeout_s or step.retry:
                result = await self._guarded(step, position)
            else:
                result = await self._KINDS[kind](self, step, position)
        except ExpressionError as error:
            result = position.fail(error.code, str(error))
        is_tolerated = False
        if result.status is FAILED and step.on_error == "continue":
            instead = await unless_in_doubt(block.run, path, result)
            result, is_tolerated = instead or result, not instead
        if result.status is not PENDING:
            finished = finished_event(StepFinished, path, result)
            finished.tolerated = is_tolerated
            lifecycle.end(finished)
            is_plain = result.status is SUCCESS and not result.metadata
            scope["results"][id] = _PLAIN_SUCCESS if is_plain else _summary(finished)
        if result.status is SUCCESS:
            scope["steps"][id] = result.output
        elif is_tolerated:
            return CapabilityResult()
        elif result.causes:
            block.calls.causes += result.causes
        return result

    def _guarded(self, step: AnyStep, position: Position) -> Awaitable[CapabilityResult]:
        attempt: Attempt = partial(self._attempt, step)
        if step.timeout_s:
            attempt = partial(with_timeout, step.timeout_s, attempt)
        return with_retries(step.retry, attempt, position) if step.retry else attempt(position)

    async def _attempt(self, step: AnyStep, position: Position) -> CapabilityResult:
        try:
            return await self._KINDS[step.kind](self, step, position)
        except ExpressionError as error:
            return position.fail(error.code, str(error))

    async def _block(self, block: Branch, position: Position) -> CapabilityResult:
        result = await self._order(block, position)
        return block_result(block, position) if result.status is SUCCESS else result

    def _call(self, step: Step, position: Position) -> Awaitable[CapabilityResult]:
        return invoke(step.call, step.make_input(position.scope), position)

    async def _for_each(self, step: LoopStep, position: Position) -> CapabilityResult:
        async def run_item(item: JsonValue, index: int, path: str) -> CapabilityResult:
            names = {step.item_name: item, "index": index}
            if step.call is None:
                return await self._block(step.steps or [], position.block(path, names))
            try:
                input = step.make_input(position.scope | names)
            except ExpressionError as error:
                return CapabilityResult.failure(path, error.code, str(error))
            return await invoke(step.call, input, position.at(path))

        settings = (step.max_iterations, step.fail_strategy, step.max_failures, step.concurrency)
        loop = Loop(run_item, *settings, follows_items=True)
        return await loop.run(step.subject(position.scope), position)

    async def _repeat(self, step: RepeatStep, position: Position) -> CapabilityResult:
        outer = position.at(
            position.path, {k: v for k, v in position.scope.items() if k != "previous"}
        )
        announce(position, step.max_iterations)
        names: dict[str, JsonValue] = {}
        for index in range(step.max_iterations):
            position.tick()
            await position.run.checkpoint()
            round = outer.block(f"{position.path}[{index}]", {**names, "index": index})
            result = await self._block(step.repeat, round)
            end_item(position, round.path, result)
            if result.status is not SUCCESS:
                return result
            try:  # only here can a value feed on itself, and grow without end
                names["previous"] = position.run.sanitize_json(result.output)
            except BadValue as fault:
                return round.fail(ErrorCode.INVALID_OUTPUT, f"the round's output: {fault}")
            if is_done := step.until is not None and holds(step.until, round.scope):
                break
        is_exhausted = step.until is not None and not is_done
        if is_exhausted and step.on_exhausted == "fail":
            message = f"`until` was still false after max_iterations ({step.max_iterations})"
            return position.fail(ErrorCode.MAX_ITERATIONS, message)
        metadata = {"completed_iterations": index + 1, "exhausted": is_exhausted}
        return CapabilityResult(SUCCESS, result.output, metadata=metadata)

    async def _parallel(self, step: ParallelStep, position: Position) -> CapabilityResult:
        names, blocks = list(step.parallel), list(step.parallel.values())
        decisive = {"all_success": FAILED, "any_success": SUCCESS}.get(step.join)
        intolerable: list[str] = []

        async def run_branch(n: int) -> CapabilityResult:
            path = paths.join(position.path, names[n])
            result = await self._block(blocks[n], position.block(path, {}))
            if result.status is not FAILED or step.join != "best_effort":
                return result
            instead = await unless_in_doubt(position.run, path, result)
            intolerable.extend([names[n]] if instead is result else [])
            return instead or result

        fan = FanOut(
            position,
            names,
            run_branch,
            cutoff=lambda n, result: 0 if result.status is decisive else None,
        )
        if waiting := await fan.run():
            return waiting
        ended = {names[n]: result for n, result in sorted(fan.ended.items())}
        outputs = {
            name: result.output for name, result in ended.items() if result.status is SUCCESS
        }
        failed = {name: result for name, result in ended.items() if result.status is FAILED}
        if {"all_success": failed, "any_success": not outputs}.get(step.join, intolerable):
            first, *others = failed.values()
            error = "; ".join(str(result.error) for result in (first, *others))
            return fan.failure(
                CapabilityResult(FAILED, None, error, first.error_code, causes=first.causes)
            )
        errors = {name: result.error for name, result in failed.items()}
        return CapabilityResult(SUCCESS, outputs, metadata={"errors": errors} if errors else {})

    async def _switch(self, step: ConditionalStep, position: Position) -> CapabilityResult:
        value = step.subject(position.scope)
        block = next((block for case, block in step.cases if same(case, value)), step.default)
        if block is None:
            cases = ", ".join(short_repr(case) for case, _ in step.cases)
            message = (
                f"no case matches {short_repr(value)} (there are {cases}); add one, or a default"
            )
            return position.fail(ErrorCode.NO_MATCHING_CASE, message)
        if not block:  # no step will show which way it went
            number = next(
                (n for n, (case, _) in enumerate(step.cases) if same(case, value)), len(step.cases)
            )
            return CapabilityResult(metadata={"empty_case": number})
        return await self._block(block, position.block(position.path, {}))

    async def _ask(self, step: AskStep, position: Position) -> CapabilityResult:
        faults: list[BadValue] = []
        prompt, schema = as_text(step.subject(position.scope)), expand_type(step.answer, faults)
        if faults:
            return position.fail(ErrorCode.INVALID_INPUT, f"bad answer type: {faults[0]}")
        return await waits.ask(position, prompt, schema, step.expires_s)

    async def _sleep(self, step: SleepStep, position: Position) -> CapabilityResult:
        seconds = step.subject(position.scope)
        if type(seconds) not in (int, float) or not 0 <= seconds <= MAX_SLEEP_S:
            message = f"sleep takes seconds, from 0 up to a century, not {short_repr(seconds)}"
            return position.fail(ErrorCode.EXPRESSION_ERROR, message)
        return await waits.sleep(
            position, f"sleep {seconds:g}", time.time() + seconds, f"Sleep for {seconds:g} s."
        )

    async def _value(self, step: ValueStep, position: Position) -> CapabilityResult:
        return CapabilityResult(SUCCESS, step.subject(position.scope))

    async def _fail(self, step: FailStep, position: Position) -> CapabilityResult:
        return position.fail(ErrorCode.WORKFLOW_FAILED, as_text(step.subject(position.scope)))

    _KINDS: ClassVar[
        dict[str, Callable[["StepRunner", Any, Position], Awaitable[CapabilityResult]]]
    ] = {
        "call": _call,
        "for_each": _for_each,
        "repeat": _repeat,
        "parallel": _parallel,
        "switch": _switch,
        "ask": _ask,
        "sleep": _sleep,
        "value": _value,
        "fail": _fail,
    }


def _summary(event: StepFinished) -> JsonValue:
    """Return what `results.ID` is in an expression."""
    metadata = event.metadata or {}
    return {
        "status": event.status,
        "error": event.error,
        "error_code": event.error_code,
        "metadata": metadata,
    }


_PLAIN_SUCCESS = _summary(StepFinished(""))
