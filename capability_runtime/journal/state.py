"""What a run knows of its own past: its events, folded.

A run that goes on is walked again from its top, and the state answers for all that has ended.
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

WARNING = "warning: "
"""Begins the key of a decision whose value is a warning. The rest says what that is about."""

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
    def has_succeeded(self) -> bool:
        return self.outcome is not None and self.outcome.status == "success"

    @property
    def is_once(self) -> bool:
        """It is a call that is not safe to repeat."""
        return isinstance(self.intent, ev.CallStarted) and self.intent.effect == "once"

    @property
    def is_in_doubt(self) -> bool:
        """It may have changed the outside world, and is not safe to repeat."""
        return self.is_once and (self.outcome is None or self.outcome.status == "abandoned")


class RunState:
    started: ev.RunStarted
    last: ev.Event

    def __init__(self, events: Iterable[ev.Event] = ()) -> None:
        self.specs: JsonObject = {}
        self.settings: JsonObject = {}
        self.effects: dict[str, Effect] = {}
        self.open: dict[Span, ev.Event] = {}
        self.ended: dict[Span, ev.Finished] = {}
        self.loops: dict[str, ev.LoopStarted] = {}
        self.slots: dict[str, dict[int, str]] = {}
        """For each loop, the hash of the item that each number was last given to."""
        self.new_slots: dict[str, set[int]] = {}
        """For each loop whose list has changed, the numbers of the new and the edited items."""
        self.retries: dict[str, ev.StepRetrying] = {}
        self.decisions: dict[tuple[str, str], JsonValue] = {}
        """By path and key, as in a `DecisionKey`."""
        self.replaced: Counter[str] = Counter()
        """How often the effect at a path has given way to another."""
        self.emitted: Counter[str] = Counter()
        self.waits: dict[tuple[str, str, str], ev.WaitOpened] = {}
        self.open_waits: dict[str, ev.WaitOpened] = {}
        self.answers: dict[str, ev.WaitAnswered] = {}
        self.remembered: dict[tuple[str | None, bool], ev.WaitAnswered] = {}
        """By capability, and by whether the answer was about a call that had run before."""
        self.artifacts: dict[str, ev.ArtifactAdded] = {}
        self.queued: ev.RunQueued | None = None
        self.usage = Usage()
        self.estimated = Usage()
        """What the model calls that reported no usage are taken to have used."""
        self.abandoned: dict[str, dict[str, None]] = {}
        """The paths of the calls that were ever abandoned at or beneath each path."""
        self.left_running: dict[str, None] = {}
        """The paths of idempotent calls that were cut short while their threads went on."""
        self.earlier: dict[tuple[str, str], Effect] = {}
        """By path and hash, the calls from before a fork or `latest`, and any that gave way."""
        self.forked: ev.RunForked | None = None
        self.guards_repeats = False
        """The run is a fork, or has moved to the latest specs, so its calls may have run before."""
        self.revised_at = 0
        self.reopened: dict[str, int] = {}
        """When each effect was last forgotten. What it then does beneath it may well differ."""
        self.crashes = 0
        """Recoveries in a row without progress in the effects that each of them cut short."""
        self._cut_short: set[str] = set()
        self.crashes_alone = 0
        """Those among them that followed a crash in which this was the only suspect at work."""
        self._idle_s = 0.0
        for event in events:
            self.apply(event)

    def apply(self, event: ev.Event) -> None:
        if fold := _FOLDS.get(type(event)):
            fold(self, event)
        self.last = event

    def decision(self, key: str, default: JsonValue = None) -> JsonValue:
        """Return what was decided about the run as a whole, such as its `budget` or `session`."""
        return self.decisions.get((self.started.path, key), default)

    def active_s(self, now: float) -> float:
        """The run's age, less the time that it was parked or had no process."""
        return now - self.started.ts - self._idle_s

    def may_differ(self, effect: Effect) -> bool:
        """Whether another call at this effect's path is a revision, and not a divergence."""
        times = (self.reopened.get(outer, 0) for outer in paths.lineage(effect.intent.path))
        return (effect.intent.seq or 0) < max(self.revised_at, *times)

    def abandoned_within(self, path: str) -> list[ev.CallStarted]:
        """The outermost calls at or beneath `path` that were cut short and are still in doubt."""
        found = (self.effects.get(at) for at in self.abandoned.get(path, ()))
        calls = {
            effect.intent.path: effect.intent
            for effect in found
            if effect and effect.outcome and effect.is_in_doubt
        }
        return [
            call
            for at, call in calls.items()
            if isinstance(call, ev.CallStarted)
            and calls.keys().isdisjoint(paths.lineage(paths.parent(at)))
        ]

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
            if self.effects:
                self._guard_repeats()

    def _run_queued(self, event: ev.RunQueued) -> None:
        self.queued = event

    def _run_taken(self, event: ev.RunTaken) -> None:
        self._idle_s += event.ts - self.last.ts

    def _run_forked(self, event: ev.RunForked) -> None:
        self.revised_at, self.usage, self.remembered = event.seq or 0, Usage(), {}
        self.estimated, self.forked = Usage(), event
        self.ended.clear()
        self._guard_repeats()

    def _guard_repeats(self) -> None:
        self.guards_repeats = True
        for effect in self.effects.values():
            self._keep_as_earlier(effect)

    def _keep_as_earlier(self, effect: Effect) -> None:
        if isinstance(effect.intent, ev.CallStarted) and (
            effect.has_succeeded or effect.is_in_doubt
        ):
            self.earlier[effect.intent.path, effect.intent.given_hash] = effect

    def _run_resumed(self, event: ev.RunResumed) -> None:
        self._idle_s += event.ts - self.last.ts
        was_alone = bool(self.decisions.pop((event.path, "alone"), False))
        self.crashes = self.crashes + 1 if event.after == "crash" else 0
        running = (
            {p for p, e in self.effects.items() if not (e.outcome or e.is_once)}
            if self.crashes
            else set()
        )
        self._cut_short = (self._cut_short & running) or running
        self.crashes_alone = self.crashes_alone + was_alone if self.crashes > 1 else 0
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
        if event.marks:
            ever = self.slots.setdefault(event.path, {})
            now = dict(zip(event.slots or range(event.total), event.marks, strict=True))
            if event.slots:
                self.new_slots[event.path] = {slot for slot in now if ever.get(slot) != now[slot]}
            ever |= now

    def _call_started(self, event: ev.CallStarted | ev.ModelStarted) -> None:
        self.open["call", event.path] = event
        if isinstance(event, ev.ModelStarted) or event.effect:
            if isinstance(event, ev.CallStarted) and event.reused_from:
                self._take_earlier(event.reused_from, event.given_hash)
            if old := self.effects.get(event.path):
                self._give_way(old, event)
            self.effects[event.path] = Effect(event)

    def _give_way(self, old: Effect, new: ev.CallStarted | ev.ModelStarted) -> None:
        path, hash = new.path, old.intent.given_hash
        self.left_running.pop(path, None)
        self.decisions.pop((path, f"{WARNING}output"), None)
        if hash != new.given_hash:
            self.waits.pop((path, "approval", hash), None)  # it is spent
            self.replaced[path] += 1
        # An item or a tool call may come back. A step's own call has been superseded for good.
        if hash != new.given_hash and old.is_once and old.has_succeeded and "[" in path:
            self._keep_as_earlier(old)
        elif self.earlier:
            self.earlier.pop((path, hash), None)

    def _take_earlier(self, path: str, hash: str) -> None:
        if (moved := self.earlier.pop((path, hash), None)) and self.effects.get(path) is moved:
            del self.effects[path]
            self.waits.pop((path, "approval", hash), None)

    def _item_finished(self, event: ev.ItemFinished) -> None:
        self.ended["item", event.path] = event

    def _call_finished(self, event: ev.Finished) -> None:
        span = "call", event.path
        started, self.ended[span] = self.open.pop(span, None), event
        effect = self.effects.get(event.path)
        if effect and effect.intent is started:
            effect.outcome = event
            if self.crashes:
                # What ends beside the call that kills the process is no sign that the run is well.
                self._cut_short.discard(event.path)
                self.crashes = self.crashes if self._cut_short else 0
            if event.status == "cancelled" and event.metadata:
                self.left_running[event.path] = None
            if event.status == "abandoned":
                for outer in paths.lineage(event.path):
                    self.abandoned.setdefault(outer, {})[event.path] = None

    def _step_finished(self, event: ev.StepFinished) -> None:
        self.open.pop(span := ("step", event.path), None)
        self.ended[span] = event
        if self.decisions and event.status == "success":
            self.decisions.pop((event.path, "spent"), None)  # a revision starts with a new clock

    def _model_finished(self, event: ev.ModelFinished) -> None:
        self._call_finished(event)
        if event.usage:
            self.usage += Usage(**event.usage)
        if event.estimate:
            self.estimated += Usage(**event.estimate)

    def _decided(self, event: ev.Decided) -> None:
        self.decisions[event.path, event.key] = event.value

    def _artifact_added(self, event: ev.ArtifactAdded) -> None:
        self.artifacts[event.id] = event

    def _custom(self, event: ev.Custom) -> None:
        self.emitted[event.path] += 1

    def _wait_opened(self, event: ev.WaitOpened) -> None:
        self.waits[event.key] = self.open_waits[event.id] = event

    def _wait_answered(self, event: ev.WaitAnswered) -> None:
        wait, self.answers[event.id] = self.open_waits.pop(event.id), event
        verdict = event.value if wait.kind == "approval" and isinstance(event.value, dict) else {}
        if verdict.get("remember") and "input" not in verdict:
            self.remembered.setdefault((wait.capability, wait.ran_before), event)

    def _wait_withdrawn(self, event: ev.WaitWithdrawn) -> None:
        del self.open_waits[event.id]

    def _forget(self, causes: Iterable[str], event: ev.Event) -> None:
        """Drop what lay behind a failure. What a function did, or may have done, is never dropped.

        A cause is an effect's or a step's path, `PATH#KEY` for a decision, or `PATH#WHY:ID` for
        an answer.
        """
        for cause in causes:
            path, detail = paths.DecisionKey.of(cause)
            self.decisions.pop((path, detail), None)
            self.retries.pop(cause, None)
            if answer := self.answers.pop(detail.partition(":")[2], None):
                self.remembered = {k: v for k, v in self.remembered.items() if v is not answer}
            if (effect := self.effects.get(cause)) and effect.outcome:
                is_turn = isinstance(effect.intent, ev.ModelStarted)
                if is_turn or effect.outcome.status == "failed":
                    del self.effects[cause]
                    self.decisions.pop((cause, f"{WARNING}output"), None)
                    self.reopened[cause] = event.seq or 0
            for outer in paths.lineage(path):
                for family in ("step", "call", "item"):
                    self.ended.pop((family, outer), None)


_FOLDS: dict[type[ev.Event], Callable[[RunState, Any], None]] = {
    ev.RunStarted: RunState._run_started,
    ev.RunPinned: RunState._run_pinned,
    ev.RunQueued: RunState._run_queued,
    ev.RunTaken: RunState._run_taken,
    ev.RunForked: RunState._run_forked,
    ev.RunResumed: RunState._run_resumed,
    ev.StepStarted: RunState._step_started,
    ev.StepRetrying: RunState._step_retrying,
    ev.StepFinished: RunState._step_finished,
    ev.LoopStarted: RunState._loop_started,
    ev.ItemFinished: RunState._item_finished,
    ev.CallStarted: RunState._call_started,
    ev.CallFinished: RunState._call_finished,
    ev.ToolStarted: RunState._call_started,
    ev.ToolFinished: RunState._call_finished,
    ev.ModelStarted: RunState._call_started,
    ev.ModelFinished: RunState._model_finished,
    ev.Decided: RunState._decided,
    ev.ArtifactAdded: RunState._artifact_added,
    ev.Custom: RunState._custom,
    ev.WaitOpened: RunState._wait_opened,
    ev.WaitAnswered: RunState._wait_answered,
    ev.WaitWithdrawn: RunState._wait_withdrawn,
}
