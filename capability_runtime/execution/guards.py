"""The loop breaker, and the one loop that every `for_each` is."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, get_args

from capability_runtime.errors import CallFailedError, ErrorCode, LoopBreakerError
from capability_runtime.execution.fan import Fan
from capability_runtime.execution.run import describe
from capability_runtime.execution.spans import ending
from capability_runtime.protocol.events import ItemFinished, LoopStarted
from capability_runtime.specs.results import FAILED, SUCCESS, CapabilityResult
from capability_runtime.specs.steps import FailStrategy
from capability_runtime.specs.values import JsonObject, JsonValue, kind_of

if TYPE_CHECKING:
    from capability_runtime.execution.context import Context


class Guards:
    """Implements `ExecutionGuards` at one position of a run."""

    def __init__(self, context: Context) -> None:
        self._context, self._run = context, context.run
        self._loops = 0

    @property
    def counter(self) -> int:
        return self._run.iterations

    def tick(self) -> None:
        # A walk that passes here again starts its own count anew, so only the highest is kept.
        run, home = self._run, self._context.home
        home.ticks += 1
        if home.ticks > run.ticks.get(home.path, 0):
            run.ticks[home.path] = home.ticks
            run.iterations += 1
        if run.iterations > (limit := run.config.max_total_loop_iterations):
            message = f"the run's loops went past {limit:,} iterations (max_total_loop_iterations)"
            raise run.halt(LoopBreakerError(message), self._context.path)

    def announce(self, path: str, total: int) -> None:
        if self._run.ledger.loops.get(path) != total:
            self._run.journal.add(LoopStarted(path, total))

    def end_item(self, path: str, result: CapabilityResult) -> None:
        if result.status is SUCCESS:
            self._run.spans.end(ItemFinished(path))
        elif result.status is FAILED:
            self._run.spans.end(
                ending(ItemFinished, path, replace(result, output=None, metadata={}))
            )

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
        context = self._context if self._loops == 1 else self._context.child(f"loop-{self._loops}")
        if not isinstance(items, list | tuple | range):
            found = "text" if isinstance(items, str) else kind_of(self._run.admit(items))
            return context.fail(ErrorCode.INVALID_LOOP_INPUT, f"a loop needs a list, not {found}")
        planned = items[:max_iterations]
        tolerated = (
            0
            if fail_strategy == "abort"
            else len(planned)
            if max_failures is None
            else max_failures
        )
        begun: set[int] = set()
        failed: list[int] = []

        async def run_item(index: int) -> CapabilityResult:
            if index not in begun:
                begun.add(index)
                self.tick()
            await self._run.checkpoint()
            path = f"{context.path}[{index}]"
            result = await self._guarded(execute_fn, planned[index], index, path)
            self.end_item(path, result)
            return result

        def cutoff(index: int, result: CapabilityResult) -> int | None:
            if result.status is FAILED:
                failed.append(index)
            return 0 if len(failed) > tolerated else None

        self.announce(context.path, len(planned))
        fan = Fan(context, len(planned), run_item, limit=concurrency, cutoff=cutoff)
        if waiting := await fan.run():
            return waiting
        result = _gathered(fan.ended, fail_strategy, len(planned), len(items) - len(planned))
        if len(failed) <= tolerated:
            return result
        last = fan.ended[failed[-1]]
        error = last.error or "it failed"
        if f"[{failed[-1]}]" not in error:
            error = f"{context.path}[{failed[-1]}]: {error}"
        if fail_strategy != "abort":
            error += f" ({len(failed)} items failed, and max_failures is {max_failures})"
        metadata = {**result.metadata, "failed_index": failed[-1], "partial_outputs": result.output}
        return fan.failure(replace(last, output=result.output, error=error, metadata=metadata))

    async def _guarded(
        self,
        execute: Callable[[JsonValue, int], Awaitable[CapabilityResult]],
        item: JsonValue,
        index: int,
        path: str,
    ) -> CapabilityResult:
        try:
            result = await execute(item, index)
        except Exception as error:  # an engine's own code
            if self._run.halted:
                raise
            code = error.code if isinstance(error, CallFailedError) else ErrorCode.ENGINE_ERROR
            result = CapabilityResult.failure(path, code, self._run.clean(describe(error)))
            result.causes += tuple(self._context.home.nested_causes)
        return result if isinstance(result, CapabilityResult) else CapabilityResult(SUCCESS, result)


def _gathered(
    ended: dict[int, CapabilityResult], strategy: FailStrategy, planned: int, left_out: int
) -> CapabilityResult:
    outputs: list[JsonValue] = []
    errors: list[JsonObject] = []
    for index in sorted(ended):
        result = ended[index]
        if result.status is SUCCESS:
            outputs.append(result.output)
            continue
        code = result.error_code and str(result.error_code)
        errors.append({"index": index, "error": result.error, "error_code": code})
        if strategy == "collect":
            outputs.append({"status": "failed", "error": result.error, "index": index})
    metadata: JsonObject = {
        "completed_iterations": len(ended) - len(errors),
        "total_planned": planned,
    }
    if strategy != "abort":
        metadata["skipped_errors" if strategy == "skip" else "collected_errors"] = errors
    if left_out:
        metadata["left_out"] = left_out
    return CapabilityResult(SUCCESS, outputs, metadata=metadata)
