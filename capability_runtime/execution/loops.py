"""The one loop that every `for_each`, and an engine's `run_loop`, is."""

from __future__ import annotations

from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import TYPE_CHECKING

from capability_runtime.errors import ErrorCode
from capability_runtime.execution.fan import Fan
from capability_runtime.execution.spans import ending
from capability_runtime.protocol.events import ItemFinished, LoopStarted
from capability_runtime.specs.results import FAILED, SUCCESS, CapabilityResult
from capability_runtime.specs.steps import FailStrategy
from capability_runtime.specs.values import JsonObject, JsonValue, canonical, digest, kind_of

if TYPE_CHECKING:
    from capability_runtime.execution.context import Context


@dataclass(frozen=True, slots=True)
class Loop:
    run_item: Callable[[JsonValue, int, str], Awaitable[CapabilityResult]]
    """Takes an item, its index and its path."""
    max_iterations: int | None
    fail_strategy: FailStrategy
    max_failures: int | None
    concurrency: int
    follows_items: bool = False
    """An item keeps its path when a revised run finds it at another index."""

    async def run(self, items: Sequence[JsonValue], context: Context) -> CapabilityResult:
        if not isinstance(items, list | tuple | range):
            found = "text" if isinstance(items, str) else kind_of(context.run.admit(items))
            return context.fail(ErrorCode.INVALID_LOOP_INPUT, f"a loop needs a list, not {found}")
        planned = items[: self.max_iterations]
        marks = [digest(canonical(item))[:12] for item in planned] if self.follows_items else None
        slots = announce(context, len(planned), marks)
        allowed = 0 if self.fail_strategy == "abort" else self.max_failures
        begun: set[int] = set()
        failed: list[int] = []
        outputs: dict[int, JsonValue] = {}
        succeeded = CapabilityResult()
        run, tick, tolerated = context.run, context.tick, self.fail_strategy != "abort"

        async def run_item(index: int) -> CapabilityResult:
            if index not in begun:
                begun.add(index)
                tick()
            if not run.is_clear():
                await run.checkpoint()
            path = f"{context.path}[{slots[index]}]"
            result = await self.run_item(planned[index], index, path)
            end_item(context, path, result, tolerated)
            if result.status is not SUCCESS:
                return result
            outputs[index] = result.output  # and no more, as there may be very many
            return succeeded

        def cutoff(index: int, result: CapabilityResult) -> int | None:
            if result.status is FAILED:
                failed.append(index)
            return 0 if allowed is not None and len(failed) > allowed else None

        fan = Fan(context, slots, run_item, limit=self.concurrency, cutoff=cutoff)
        if waiting := await fan.run():
            return waiting
        result = self._gathered(fan.ended, outputs, len(planned), len(items) - len(planned))
        if allowed is None or len(failed) <= allowed:
            return result
        last, path = fan.ended[failed[-1]], f"{context.path}[{slots[failed[-1]]}]"
        error = last.error or "it failed"
        error = error if error.startswith(path) else f"{path}: {error}"
        if self.fail_strategy != "abort":
            error += f" ({len(failed)} items failed, and max_failures is {allowed})"
        metadata = {**result.metadata, "failed_index": failed[-1], "partial_outputs": result.output}
        return fan.failure(replace(last, output=result.output, error=error, metadata=metadata))

    def _gathered(
        self,
        ended: dict[int, CapabilityResult],
        given: dict[int, JsonValue],
        planned: int,
        left_out: int,
    ) -> CapabilityResult:
        outputs: list[JsonValue] = []
        errors: list[JsonObject] = []
        for index in sorted(ended):
            if (result := ended[index]).status is SUCCESS:
                outputs.append(given[index])
                continue
            code = result.error_code and str(result.error_code)
            errors.append({"index": index, "error": result.error, "error_code": code})
            if self.fail_strategy == "collect":
                outputs.append({"status": "failed", "error": result.error, "index": index})
        metadata: JsonObject = {
            "completed_iterations": len(ended) - len(errors),
            "total_planned": planned,
        }
        if self.fail_strategy != "abort":
            metadata["skipped_errors" if self.fail_strategy == "skip" else "collected_errors"] = (
                errors
            )
        if left_out:
            metadata["left_out"] = left_out
        return CapabilityResult(SUCCESS, outputs, metadata=metadata)


def announce(context: Context, total: int, marks: list[str] | None = None) -> Sequence[int]:
    """Journals a loop's start, and gives the number in each item's path."""
    known = context.run.ledger.loops.get(context.path)
    if known is None or (known.total, known.marks) != (total, marks):
        slots = _slots(marks, known) if marks and known and known.marks else None
        context.run.journal.add(known := LoopStarted(context.path, total, marks, slots))
    return known.slots or range(total)


def _slots(marks: list[str], old: LoopStarted) -> list[int]:
    """Were an item to move to another's path, the work that it has had would be done again."""
    places: dict[str, deque[int]] = {}
    old_slots = old.slots or range(old.total)
    for mark, slot in zip(old.marks or (), old_slots, strict=True):
        places.setdefault(mark, deque()).append(slot)
    kept = [places[mark].popleft() if places.get(mark) else None for mark in marks]
    taken, fresh = set(kept), count(max(old_slots) + 1)
    # An item that has only been edited stays where it was, and its calls' hashes decide.
    edited = {n: slot for n, slot in enumerate(old_slots) if slot not in taken}
    return [
        slot if slot is not None else edited[n] if n in edited else next(fresh)
        for n, slot in enumerate(kept)
    ]


def end_item(
    context: Context, path: str, result: CapabilityResult, tolerated: bool = False
) -> None:
    if result.status is SUCCESS:
        context.run.spans.end(ItemFinished(path))
    elif result.status is FAILED:
        finished = ending(ItemFinished, path, result)
        finished.output, finished.metadata, finished.tolerated = None, None, tolerated
        context.run.spans.end(finished)
