"""A run's events, folded into what is going on now. Each event costs the same, however many."""

import re
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from capability_runtime import Event, Usage
from capability_runtime import journal as ev
from capability_runtime.cli.display import words

LOOPS = ("for_each", "repeat")
_IMPLIED = {"for_each": "item", "repeat": "item", "parallel": "branch"}
_LAST_PART = re.compile(r"(?:/[^/\[]*|\[-?\d+\])\Z")
_TAIL = 2000


@dataclass(slots=True, eq=False)
class Node:
    path: str
    kind: str
    parent: "Node | None"
    started_at: float
    ended_at: float = 0.0
    status: str = "running"
    capability: str | None = None
    arguments: str | None = None
    """Only a tool call has these."""
    error: str | None = None
    attempt: int = 1
    tokens: int = 0
    text: str = ""
    """The end of what an agent's model is writing."""
    is_reasoning: bool = False
    wait: ev.WaitOpened | None = None
    children: list["Node"] = field(default_factory=list)
    total: int | None = None
    active: dict["Node", None] = field(default_factory=dict)
    """A loop's items that have begun and not ended, in order."""
    done: set[str] = field(default_factory=set)
    failed: set[str] = field(default_factory=set)

    @property
    def name(self) -> str:
        return self.path.removeprefix(self.parent.path).lstrip("/") if self.parent else self.path

    def lineage(self) -> Iterator["Node"]:
        node: Node | None = self
        while node:
            yield node
            node = node.parent


class Progress:
    def __init__(self) -> None:
        self.root: Node | None = None
        self.nodes: dict[str, Node] = {}
        self.usage = Usage()
        self.run_id = ""
        self.mode: str | None = None
        self.session: str | None = None
        self.has_skills = False
        self._last_ts = 0.0
        self._is_admitted = False

    def queue_note(self) -> str | None:
        """Why nothing has happened yet, once that has lasted long enough to need saying."""
        if self.session and not self._is_admitted and time.time() - self._last_ts > 0.5:
            return f"waiting for another run to let go of session {self.session}"
        return None

    def apply(self, event: Event) -> None:
        match event:
            case ev.RunStarted():
                self.root = self.nodes[event.path] = Node(event.path, "run", None, event.ts)
                self.run_id = event.run_id
            case ev.RunPinned() if event.settings:
                self.mode = trial_mode(event)
                self.has_skills = any(it["spec"].get("skills") for it in event.specs.values())
            case ev.Decided(key="session"):
                self.session = event.value
            case ev.RunResumed():
                self._resumed(event)
            case ev.RunForked():
                self.usage = Usage()  # the source paid for what was copied
                for node in self.nodes.values():
                    node.tokens = 0
            case ev.StepStarted():
                self._begin(event, event.kind).kind = event.kind
            case ev.StepRetrying():
                self._begin(event, "call").attempt = event.attempt
            case ev.LoopStarted():
                self._begin(event, "for_each").total = event.total
            case ev.CallStarted():
                node = self._begin(event, event.kind)
                node.kind, node.capability = event.kind, event.capability
                if isinstance(event, ev.ToolStarted):
                    node.arguments = words.arguments(event.input)
            case ev.ModelStarted() | ev.StreamRestarted():
                self._enclosing(event.path).text = ""
            case ev.TextDelta() | ev.ReasoningDelta():
                node, is_reasoning = self._enclosing(event.path), type(event) is ev.ReasoningDelta
                before = node.text if is_reasoning == node.is_reasoning else ""
                node.text, node.is_reasoning = (before + event.text)[-_TAIL:], is_reasoning
            case ev.ModelFinished():
                self._model_finished(event)
            case ev.StepFinished() | ev.CallFinished() | ev.ItemFinished() | ev.RunFinished():
                self._finished(event)
            case ev.WaitOpened():
                node = self._begin(event, "call")
                node.wait, node.capability = event, node.capability or event.capability
            case ev.WaitAnswered() | ev.WaitWithdrawn() if event.path in self.nodes:
                node = self.nodes[event.path]
                node.wait = None
                if isinstance(event, ev.WaitWithdrawn):
                    node.status, node.ended_at = "cancelled", event.ts
        self._last_ts = event.ts
        self._is_admitted = self._is_admitted or isinstance(event, ev.CallStarted)

    def _resumed(self, event: ev.RunResumed) -> None:
        self._begin(event, "run")
        idle_s = event.ts - self._last_ts  # which counts toward nothing's time
        for node in self.nodes.values():
            node.started_at += idle_s
            node.ended_at += idle_s

    def _enclosing(self, path: str) -> Node:
        while path not in self.nodes and (outer := _parent(path)):
            path = outer
        assert self.root
        return self.nodes.get(path, self.root)

    def _node(self, path: str, kind: str, ts: float) -> Node:
        if node := self.nodes.get(path):
            return node
        parent, between = self._enclosing(path), path
        while (outer := _parent(between)) and outer != parent.path:
            between = outer
        if between != path and parent.kind in _IMPLIED:  # a block has no event of its own
            parent = self._node(between, _IMPLIED[parent.kind], ts)
        node = self.nodes[path] = Node(path, kind, parent, ts)
        parent.children.append(node)
        return node

    def _begin(self, event: Event, kind: str) -> Node:
        node = self._node(event.path, kind, event.ts)
        for it in node.lineage():
            it.status, it.error = "running", None
            if (loop := it.parent) and loop.kind in LOOPS:
                loop.active[it] = None
                loop.done.discard(it.path)
                loop.failed.discard(it.path)
        return node

    def _model_finished(self, event: ev.ModelFinished) -> None:
        agent, usage = self._enclosing(event.path), Usage(**event.usage or {})
        agent.text, self.usage = "", self.usage + usage
        for node in agent.lineage():
            node.tokens += usage.total_tokens or 0

    def _finished(
        self, event: ev.StepFinished | ev.CallFinished | ev.ItemFinished | ev.RunFinished
    ) -> None:
        node = self._node(event.path, "item", event.ts)
        if node.status != "abandoned":  # whatever the step around it says
            node.status = event.status
        node.ended_at, node.error, node.text = event.ts, event.error, ""
        if isinstance(event, ev.ItemFinished) and (loop := node.parent):
            loop.active.pop(node, None)
            loop.done.add(node.path)
            (loop.failed.add if event.status == "failed" else loop.failed.discard)(node.path)


def trial_mode(event: ev.RunPinned) -> str | None:
    """`dry-run`, `mock` or `replay`, for a run that asks no model."""
    settings = event.settings or {}
    if settings.get("dry_run"):
        return "dry-run"
    return (
        "replay" if settings.get("replay") else "mock" if settings.get("mode") == "mock" else None
    )


def _parent(path: str) -> str | None:
    last = _LAST_PART.search(path, max(0, path.rfind("/")))
    return path[: last.start()] if last else None
