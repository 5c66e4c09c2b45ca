"""A run's events, folded into its agent calls. Trajectories and ATIF are both made from these."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Self

from msgspec.structs import replace

from capability_runtime.errors import ConfigError
from capability_runtime.protocol import events as ev
from capability_runtime.services.recording.turns import Turns, same_outcome
from capability_runtime.specs import paths
from capability_runtime.specs.results import Usage
from capability_runtime.specs.values import JsonObject

_ENDINGS = {"success": "completed", "failed": "failed"}


@dataclass(eq=False, slots=True)
class AgentCall:
    started: ev.CallStarted
    parent: "AgentCall | None"
    created_at: float
    model: str | None
    """The one that the agent names, or else the first that answered."""
    label: str | None
    """The model as the folder's name has it, which is settled when the first turn is over."""
    turns: Turns = field(default_factory=Turns)
    children: list["AgentCall"] = field(default_factory=list)
    attachments: dict[str, JsonObject] = field(default_factory=dict)
    usage: Usage = Usage()
    ending: ev.Finished | None = None
    waits: dict[str, ev.WaitOpened] = field(default_factory=dict)
    busy: set[str] = field(default_factory=set)
    is_parked: bool = False
    last_seq: int = 0

    @property
    def path(self) -> str:
        return self.started.path

    @property
    def status(self) -> str:
        if self.ending:
            return status_of(self.ending)
        return "waiting" if self.is_parked or (self.waits and not self.busy) else "running"


def status_of(ending: ev.Finished) -> str:
    return _ENDINGS.get(ending.status, "cancelled")


class Calls:
    started: ev.RunStarted
    last: ev.Event

    def __init__(self) -> None:
        self.agents: dict[str, AgentCall] = {}
        self.outer: dict[str, tuple[ev.CallStarted, ev.CallFinished | None]] = {}
        """The calls that no agent encloses."""
        self.fork: ev.RunForked | None = None
        self.specs: JsonObject = {}
        self._settings: JsonObject = {}
        self._open: dict[str, AgentCall] = {}
        self._earlier: dict[str, tuple[ev.Finished, int]] = {}

    @classmethod
    def of(cls, events: Iterable[ev.Event]) -> Self:
        """Raises `ConfigError` unless these are one run's events, from its first."""
        calls = cls()
        for event in stored(events):
            calls.apply(event)
        return calls

    def is_copied(self, event: ev.Event) -> bool:
        return self.fork is not None and (event.seq or 0) < (self.fork.seq or 0)

    def apply(self, event: ev.Event) -> list[AgentCall]:
        """Gives the calls that the event may have changed."""
        self.last = event
        changed = self._apply(event)
        for call in changed:
            call.last_seq = event.seq or 0
        return changed

    def _apply(self, event: ev.Event) -> list[AgentCall]:
        match event:
            case ev.RunStarted():
                self.started = event
            case ev.RunPinned():
                self.specs = self.specs | event.specs
                self._settings = event.settings or self._settings
            case ev.RunForked():
                self.fork = event
                for call in self.agents.values():
                    call.usage = Usage()  # the source paid for what was copied
                return list(self.agents.values())
            case ev.RunWaiting() | ev.RunSuspended() | ev.RunResumed():
                for call in self._open.values():
                    call.is_parked, call.label = event.type != "run.resumed", call.label or ""
                    call.busy.clear()
                return list(self._open.values())
            case ev.RunFinished() if root := self.agents.get(event.path):
                self._end(root, event)  # the host's validator may overrule the agent
                return [root]
            case ev.Decided() if event.key.startswith("attachment ") and event.path in self.agents:
                name = event.key.removeprefix("attachment ")
                self.agents[event.path].attachments[name] = event.value
            case ev.CallStarted() | ev.CallFinished():
                return self._call_event(event)
            case ev.ModelStarted() | ev.ModelFinished():
                return self._model_event(event)
            case ev.WaitOpened():
                for call in (around := self._around(event.path)):
                    call.waits[event.id] = event
                    call.busy.difference_update(paths.lineage(event.path))
                return around
            case ev.WaitAnswered() | ev.WaitWithdrawn():
                return [it for it in self._around(event.path) if it.waits.pop(event.id, None)]
        return []

    def _around(self, path: str | None) -> list[AgentCall]:
        """Innermost first."""
        return [self.agents[outer] for outer in paths.lineage(path) if outer in self.agents]

    def _call_event(self, event: ev.CallStarted | ev.CallFinished) -> list[AgentCall]:
        path, around = event.path, self._around(paths.parent(event.path))
        parent = around[0] if around else None
        if isinstance(event, ev.CallStarted):
            if event.kind == "agent" and event.hash:  # one with no hash was refused
                self._begin(event, parent)
            if not parent:
                self.outer[path] = event, None
            elif isinstance(event, ev.ToolStarted):
                parent.turns.tools[path] = event
            for call in around if event.effect else ():
                call.busy.add(path)
        else:
            if own := self.agents.get(path):
                if own.started.effect and event.status == "success":
                    own.turns.log.append(event)
                self._end(own, event)
            if not parent:
                self.outer[path] = self.outer[path][0], event
            elif isinstance(event, ev.ToolFinished):
                parent.turns.hear(event)
            for call in around:
                call.busy.discard(path)
        return [self.agents[path], *around] if path in self.agents else around

    def _begin(self, event: ev.CallStarted, parent: AgentCall | None) -> None:
        model = self._model_of(event)
        if not (call := self.agents.get(event.path)):
            call = self.agents[event.path] = AgentCall(event, parent, event.ts, model, model)
            if parent:
                parent.children.append(call)
        elif call.ending:
            self._earlier[event.path] = call.ending, len(call.turns.log)
        call.started, call.model, call.ending = event, model or call.model, None
        self._open[event.path] = call

    def _end(self, call: AgentCall, ending: ev.Finished) -> None:
        call.turns.close()
        earlier, entries = self._earlier.pop(call.path, (call.ending, len(call.turns.log)))
        if earlier and entries == len(call.turns.log) and same_outcome(earlier, ending):
            ending = replace(ending, ts=earlier.ts)  # it was only walked past
        call.ending, call.label = ending, call.label or ""
        self._open.pop(call.path, None)

    def _model_of(self, event: ev.CallStarted) -> str | None:
        if event.effect:
            return "stub" if event.capability in self._settings.get("stubs", ()) else "mock"
        name: str | None = self.spec_of(event.capability).get("model")
        return self._settings.get("models", {}).get(name, {}).get("model") or name

    def spec_of(self, capability: str) -> JsonObject:
        spec: JsonObject = self.specs.get(capability, {}).get("spec", {})
        return spec

    def _model_event(self, event: ev.ModelStarted | ev.ModelFinished) -> list[AgentCall]:
        if not (around := self._around(event.path)):
            return []
        call = around[0]
        if isinstance(event, ev.ModelFinished):
            call.usage += Usage(**(event.usage or {}))
            call.model = call.model or event.model
            call.label = (event.model or "") if call.label is None else call.label
        elif self.fork:
            call.turns.catch_up()
        call.turns.hear(event)
        for outer in around:
            (outer.busy.add if event.type == "model.started" else outer.busy.discard)(event.path)
        return around


def stored(events: Iterable[ev.Event]) -> Sequence[ev.Event]:
    """The journalled ones. Raises `ConfigError` unless they are one run's, from its first."""
    kept = [event for event in events if event.seq is not None]
    if not kept or any((it.seq, it.run_id) != (n, kept[0].run_id) for n, it in enumerate(kept, 1)):
        raise ConfigError(
            "a trajectory is made from all the events of one run, in order: "
            "read them from the first, at the level 'raw'"
        )
    return kept
