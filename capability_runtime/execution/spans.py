"""Journals the start and end of steps and calls once, however often the walk passes them."""

from typing import Any, TypeVar

from capability_runtime.errors import ErrorCode
from capability_runtime.journal.ledger import SPANS
from capability_runtime.journal.writer import Journal
from capability_runtime.protocol import events as ev
from capability_runtime.specs.paths import is_beneath
from capability_runtime.specs.results import SUCCESS, CapabilityResult, CapabilityStatus

E = TypeVar("E", bound=ev.Finished)


def ending(kind: type[E], path: str, result: CapabilityResult, **more: Any) -> E:
    """The event that says how something ended."""
    if result.status is SUCCESS:
        return kind(path, "success", result.output, None, None, result.metadata or None, **more)
    code = result.error_code and result.error_code.value
    details = (result.error, code, result.metadata or None, list(result.causes) or None)
    return kind(path, result.status.value, result.output, *details, **more)


def call_ending(
    intent: ev.Event, result: CapabilityResult, trace: str | None = None
) -> ev.Finished:
    if isinstance(intent, ev.ToolStarted):
        names = {"capability": intent.capability, "call_id": intent.call_id}
        return ending(ev.ToolFinished, intent.path, result, traceback=trace, **names)
    if isinstance(intent, ev.CallStarted):
        return ending(ev.CallFinished, intent.path, result, traceback=trace)
    kind = ev.ModelFinished if isinstance(intent, ev.ModelStarted) else ev.StepFinished
    return ending(kind, intent.path, result)


def result_from(event: ev.Finished) -> CapabilityResult:
    code = ErrorCode(event.error_code) if event.error_code else None
    return CapabilityResult(
        CapabilityStatus(event.status),
        event.output,
        event.error,
        code,
        metadata=event.metadata or {},
        causes=tuple(event.causes or ()),
    )


class Spans:
    def __init__(self, journal: Journal) -> None:
        self._journal, self._ledger = journal, journal.ledger

    def begin(self, event: ev.StepStarted | ev.CallStarted) -> None:
        span = SPANS[event.type], event.path
        if known := self._ledger.open.get(span):
            is_new = isinstance(known, ev.CallStarted) and known.data != event.data
        else:
            ended = self._ledger.ended.get(span)
            is_new = ended is None or ended.status == "cancelled"
        if is_new:
            self._journal.add(event)

    def end(self, event: ev.Finished) -> None:
        span = SPANS[event.type], event.path
        ended = self._ledger.ended.get(span)
        if span in self._ledger.open or not ended or ended.status != event.status:
            self._journal.add(event)

    def cut(
        self, path: str, *, inclusive: bool = False, failure: CapabilityResult | None = None
    ) -> None:
        """Closes what was left open beneath `path` when its tasks were cancelled.

        With `inclusive`, so is the call at `path` itself. What led to `failure` ends with it.
        """
        for wait in list(self._ledger.open_waits.values()):
            if is_beneath(wait.path, path) or (inclusive and wait.path == path):
                self._journal.add(ev.WaitWithdrawn(wait.path, wait.id))
        origin = failure.causes[0] if failure and failure.causes else ""
        cancelled = CapabilityResult(CapabilityStatus.CANCELLED)
        for (family, at), started in reversed(list(self._ledger.open.items())):
            if is_beneath(at, path) or (inclusive and family == "call" and at == path):
                led_there = origin == at or is_beneath(origin, at)
                is_effect = (effect := self._ledger.effects.get(at)) and effect.intent is started
                event = call_ending(
                    started, failure if failure and led_there and not is_effect else cancelled
                )
                if is_effect and effect and effect.is_in_doubt:
                    event.status = "abandoned"
                self._journal.add(event)
