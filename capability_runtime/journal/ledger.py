"""What a run knows of its own past: its events, folded.

A run that goes on is walked again from its top, and the ledger answers for all that has ended.
The same fold runs on each new event, so a resumed run and a fresh one cannot disagree.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from msgspec import Struct

from capability_runtime.protocol import events as ev
from capability_runtime.specs import paths
from capability_runtime.specs.results import Usage
from capability_runtime.specs.values import JsonObject, JsonValue

Span: TypeAlias = tuple[str, str]
"""`step`, `call` or `item`, and a path. A step and the call that it makes share their path."""

SPANS: dict[type[ev.Event], str] = {
    **dict.fromkeys((ev.StepStarted, ev.StepFinished), "step"),
    **dict.fromkeys((ev.CallStarted, ev.ToolStarted, ev.ModelStarted), "call"),
    **dict.fromkeys((ev.CallFinished, ev.ToolFinished, ev.ModelFinished), "call"),
    ev.ItemFinished: "item",
}


class Effect(Struct, gc=False):
    """The latest attempt at a function, a stand-in or a model turn."""

    intent: ev.CallStarted | ev.ModelStarted
    outcome: ev.Finished | None = None

    @property
    def is_settled(self) -> bool:
        return self.outcome is not None and self.outcome.status in ("success", "failed")

    @property
    def is_in_doubt(self) -> bool:
        """It may have changed the outside world, and is not safe to repeat."""
        once = isinstance(self.intent, ev.CallStarted) and self.intent.effect == "once"
        return once and (self.outcome is None or self.outcome.status == "abandoned")


class Ledger:
    started: ev.RunStarted
    last: ev.Event

    def __init__(self, events: Iterable[ev.Event] = ()) -> None:
        self.specs: JsonObject = {}
        self.settings: JsonObject = {}
        self.effects: dict[str, Effect] = {}
        self.open: dict[Span, ev.Event] = {}
        self.ended: dict[Span, ev.Finished] = {}
        self.loops: dict[str, ev.LoopStarted] = {}
        self.retries: dict[str, ev.StepRetrying] = {}
        self.decisions: dict[str, JsonValue] = {}
        self.replaced: Counter[str] = Counter()
        """How often the effect at a path has given way to another."""
        self.emitted: Counter[str] = Counter()
        self.waits: dict[tuple[str, str, str], ev.WaitOpened] = {}
        self.open_waits: dict[str, ev.WaitOpened] = {}
        self.answers: dict[str, ev.WaitAnswered] = {}
        self.remembered: dict[str, ev.WaitAnswered] = {}
        self.artifacts: dict[str, ev.ArtifactAdded] = {}
        self.queued: ev.RunQueued | None = None
        self.usage = Usage()
        self.revised_at = 0
        self.reopened: dict[str, int] = {}
        """When each effect was last forgotten. What it then does beneath it may well differ."""
        self.crashes = 0
        """Recoveries since an effect last ended."""
        self._idle_s = 0.0
        for event in events:
            self.apply(event)

    def apply(self, event: ev.Event) -> None:
        if fold := _FOLDS.get(type(event)):
            fold(self, event)
        self.last = event

    def active_s(self, now: float) -> float:
        """The run's age, less the time that it was parked or had no process."""
        return now - self.started.ts - self._idle_s

    def may_differ(self, effect: Effect) -> bool:
        """Whether another call at this effect's path is a revision, and not a divergence."""
        times = (self.reopened.get(outer, 0) for outer in paths.lineage(effect.intent.path))
        return (effect.intent.seq or 0) < max(self.revised_at, *times)

    def tolerated_failures(self) -> list[str]:
        """The causes behind the items that loops skipped or collected."""
        items = (end for end in self.ended.values() if isinstance(end, ev.ItemFinished))
        return [cause for end in items if end.tolerated for cause in end.causes or ()]

    def _run_started(self, event: ev.RunStarted) -> None:
        self.started = event

    def _run_pinned(self, event: ev.RunPinned) -> None:
        if event.settings is None:
            self.specs = self.specs | event.specs
        else:
            self.specs, self.settings = event.specs, event.settings

    def _run_queued(self, event: ev.RunQueued) -> None:
        self.queued = event

    def _run_taken(self, event: ev.RunTaken) -> None:
        self._idle_s += event.ts - self.last.ts

    def _run_forked(self, event: ev.RunForked) -> None:
        self.revised_at, self.usage, self.remembered = event.seq or 0, Usage(), {}
        self.ended.clear()

    def _run_resumed(self, event: ev.RunResumed) -> None:
        self._idle_s += event.ts - self.last.ts
        self.crashes = self.crashes + 1 if event.after == "crash" else 0
        self._forget(event.forget or (), event)
        if event.revised:
            self.revised_at = event.seq or 0
            self.ended.clear()

    def _step_started(self, event: ev.StepStarted) -> None:
        self.open["step", event.path] = event

    def _step_retrying(self, event: ev.StepRetrying) -> None:
        self._forget(event.forget, event)
        self.retries[event.path] = event

    def _loop_started(self, event: ev.LoopStarted) -> None:
        self.loops[event.path] = event

    def _call_started(self, event: ev.CallStarted | ev.ModelStarted) -> None:
        self.open["call", event.path] = event
        if isinstance(event, ev.ModelStarted) or event.effect:
            if (old := self.effects.get(event.path)) and old.intent.hash != event.hash:
                self.waits.pop((event.path, "approval", old.intent.hash), None)  # it is spent
                self.replaced[event.path] += 1
            self.effects[event.path] = Effect(event)

    def _item_finished(self, event: ev.ItemFinished) -> None:
        self.ended["item", event.path] = event

    def _call_finished(self, event: ev.Finished) -> None:
        span = "call", event.path
        started, self.ended[span] = self.open.pop(span, None), event
        effect = self.effects.get(event.path)
        if effect and effect.intent is started:
            effect.outcome, self.crashes = event, 0

    def _step_finished(self, event: ev.StepFinished) -> None:
        self.open.pop(span := ("step", event.path), None)
        self.ended[span] = event
        if self.decisions and event.status == "success":
            self.decisions.pop(f"{event.path}#spent", None)  # a revision starts with a new clock

    def _model_finished(self, event: ev.ModelFinished) -> None:
        self._call_finished(event)
        if event.usage:
            self.usage += Usage(**event.usage)

    def _decided(self, event: ev.Decided) -> None:
        self.decisions[f"{event.path}#{event.key}"] = event.value

    def _artifact_added(self, event: ev.ArtifactAdded) -> None:
        self.artifacts[event.id] = event

    def _custom(self, event: ev.Custom) -> None:
        self.emitted[event.path] += 1

    def _wait_opened(self, event: ev.WaitOpened) -> None:
        self.waits[event.path, event.kind, event.about] = self.open_waits[event.id] = event

    def _wait_answered(self, event: ev.WaitAnswered) -> None:
        wait, self.answers[event.id] = self.open_waits.pop(event.id), event
        if (
            wait.kind == "approval"
            and isinstance(event.value, dict)
            and event.value.get("remember")
        ):
            self.remembered.setdefault(wait.capability or "", event)

    def _wait_withdrawn(self, event: ev.WaitWithdrawn) -> None:
        del self.open_waits[event.id]

    def _forget(self, causes: Iterable[str], event: ev.Event) -> None:
        """Drops what lay behind a failure. What a function did, or may have done, is never dropped.

        A cause is an effect's or a step's path, `PATH#KEY` for a decision, or `PATH#WHY:ID` for
        an answer.
        """
        for cause in causes:
            path, _, detail = cause.partition("#")
            self.decisions.pop(cause, None)
            self.retries.pop(cause, None)
            if answer := self.answers.pop(detail.partition(":")[2], None):
                self.remembered = {k: v for k, v in self.remembered.items() if v is not answer}
            if (effect := self.effects.get(cause)) and effect.outcome:
                is_turn = isinstance(effect.intent, ev.ModelStarted)
                if is_turn or effect.outcome.status == "failed":
                    del self.effects[cause]
                    self.reopened[cause] = event.seq or 0
            for outer in paths.lineage(path):
                for family in ("step", "call", "item"):
                    self.ended.pop((family, outer), None)


_FOLDS: dict[type[ev.Event], Callable[[Ledger, Any], None]] = {
    ev.RunStarted: Ledger._run_started,
    ev.RunPinned: Ledger._run_pinned,
    ev.RunQueued: Ledger._run_queued,
    ev.RunTaken: Ledger._run_taken,
    ev.RunForked: Ledger._run_forked,
    ev.RunResumed: Ledger._run_resumed,
    ev.StepStarted: Ledger._step_started,
    ev.StepRetrying: Ledger._step_retrying,
    ev.StepFinished: Ledger._step_finished,
    ev.LoopStarted: Ledger._loop_started,
    ev.ItemFinished: Ledger._item_finished,
    ev.CallStarted: Ledger._call_started,
    ev.CallFinished: Ledger._call_finished,
    ev.ToolStarted: Ledger._call_started,
    ev.ToolFinished: Ledger._call_finished,
    ev.ModelStarted: Ledger._call_started,
    ev.ModelFinished: Ledger._model_finished,
    ev.Decided: Ledger._decided,
    ev.ArtifactAdded: Ledger._artifact_added,
    ev.Custom: Ledger._custom,
    ev.WaitOpened: Ledger._wait_opened,
    ev.WaitAnswered: Ledger._wait_answered,
    ev.WaitWithdrawn: Ledger._wait_withdrawn,
}
