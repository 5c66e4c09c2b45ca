"""How a run stands, folded from its events."""

from collections.abc import Iterable

from capability_runtime.errors import ConfigError
from capability_runtime.journal.state import RunState
from capability_runtime.journal.streaming import Streaming
from capability_runtime.journal.warnings import warnings_of
from capability_runtime.protocol import events as ev
from capability_runtime.specs.results import (
    PENDING,
    RUNNING,
    CapabilityStatus,
    NodeReport,
    RunWarning,
    Usage,
    Wait,
)
from capability_runtime.specs.values import JsonObject
from capability_runtime.views.tree import UNDER_WAY, Tree


class Snapshot:
    """Takes one run's events of any level, from the first. One that it has had is passed over."""

    def __init__(self, events: Iterable[ev.Event] = ()) -> None:
        self.seq = 0
        self.status: CapabilityStatus = RUNNING
        self._begun: tuple[ev.RunStarted, Tree] | None = None
        self._streaming = Streaming()
        self._totals: dict[str, int] = {}
        self._forked_from: str | None = None
        self._events: list[ev.Event] = []
        for event in events:
            self.apply(event)

    def apply(self, event: ev.Event) -> None:
        if isinstance(event, ev.Live):
            self._streaming.add(self.seq, event)
            return
        if (event.seq or 0) <= self.seq:
            return
        if isinstance(event, ev.RunStarted):
            self._begun = event, Tree(event)
        self._tree.apply(event)
        self._streaming.end(event)
        self._events.append(event)
        self.seq = event.seq or 0
        match event:
            case ev.LoopStarted():
                self._totals[event.path] = event.total
            case ev.RunForked():
                self._forked_from = event.source
            case ev.RunWaiting():
                self.status = PENDING
            case ev.RunResumed():
                self.status = RUNNING
            case ev.RunFinished():
                self.status = CapabilityStatus(event.status)

    @property
    def usage(self) -> Usage:
        return self._tree.root.usage

    @property
    def waits(self) -> list[Wait]:
        return [wait.to_wait() for wait in self._tree.waits.values()]

    @property
    def warnings(self) -> list[RunWarning]:
        """Those of the run's result, once it has parked or ended. They need `raw` events."""
        return [] if self.status is RUNNING else warnings_of(self._events, RunState(self._events))

    def report(self) -> NodeReport:
        """The whole tree, with inputs and outputs."""
        return self._tree.report()

    def node(self, path: str) -> NodeReport | None:
        """One node of that tree, without its children."""
        return self._tree.view(path) if path in self._tree.nodes else None

    def to_dict(self) -> JsonObject:
        """With the tree as a list of `nodes`, parents first, that hold no inputs or outputs."""
        return self._with(self._tree.nodes)

    def changes(self) -> JsonObject:
        """As `to_dict`, with only the nodes that may have changed since the last call."""
        return self._with(self._tree.take_changed())

    @property
    def _parts(self) -> tuple[ev.RunStarted, Tree]:
        if not self._begun:
            raise ConfigError("a snapshot begins with a run's first event; watch it from after=0")
        return self._begun

    @property
    def _tree(self) -> Tree:
        return self._parts[1]

    def _with(self, paths: Iterable[str]) -> JsonObject:
        started, tree = self._parts
        return {
            "run_id": started.run_id,
            "capability": started.capability,
            "owner": started.owner,
            "seq": self.seq,
            "status": self.status.value,
            "error": tree.root.error,
            "error_code": tree.root.error_code,
            "started_at": started.ts,
            "updated_at": tree.last.ts,
            "usage": self.usage.to_dict(),
            "waits": [wait.to_dict() for wait in self.waits],
            "warnings": [dict(warning) for warning in self.warnings],
            "forked_from": self._forked_from,
            "streams": self._streaming.to_dict(),
            "nodes": [self._row(tree, path) for path in paths],
        }

    def _row(self, tree: Tree, path: str) -> JsonObject:
        node, parent = tree.view(path), tree.parents.get(path)
        has_ended = node.status not in UNDER_WAY
        return {
            "path": path,
            "parent": parent and parent.path,
            "kind": node.kind,
            "capability": node.capability,
            "status": node.status,
            "started_at": node.started_at,
            "ended_at": node.started_at + node.duration_ms / 1000 if has_ended else None,
            "attempts": node.attempts,
            "usage": node.usage.to_dict() if node.usage.model_calls else None,
            "error": node.error,
            "total": self._totals.get(path),
        }
