"""A run's tree of calls, folded one event at a time, so that it can be looked at on the way."""

from collections.abc import Iterator
from copy import copy
from urllib.parse import unquote

from capability_runtime.protocol import events as ev
from capability_runtime.specs import paths
from capability_runtime.specs.results import NodeReport, Usage
from capability_runtime.specs.values import JsonObject, clone

_IMPLIED = {"for_each": "item", "repeat": "item", "parallel": "branch"}
_BLOCKS = ("item", "branch")
UNDER_WAY = ("running", "pending")


class Tree:
    """`nodes` hold what events have said of each path, and `view` adds what follows from that."""

    def __init__(self, first: ev.Event) -> None:
        self.root = NodeReport(first.path, "run", started_at=first.ts)
        self.nodes = {first.path: self.root}
        self.parents: dict[str, NodeReport] = {}
        self.waits: dict[str, ev.WaitOpened] = {}
        self.last = first
        self._touched: dict[str, None] = {first.path: None}
        self._steps: set[str] = set()
        self._intents: dict[str, int] = {}
        self._tool_calls: set[str] = set()
        self._pending: set[str] | None = None
        self._was_pending: set[str] = set()

    def apply(self, event: ev.Event) -> None:
        self.last, self._pending = event, None
        match event:
            case ev.RunStarted():
                self.root.capability, self.root.input = event.capability, clone(event.input)
            case ev.RunPinned() if self.root.path in event.specs:
                self.root.kind = event.specs[self.root.path]["kind"]
            case ev.RunResumed():
                _reopen(self.root)
                # A step that the revised run still has is announced again. Any other is void.
                for path in self._steps if event.revised else ():
                    if self.nodes[path].status == "failed":
                        self.nodes[path].status = "cancelled"
                        self._touched[path] = None
            case ev.RunForked():
                for node in self.nodes.values():
                    node.usage = Usage()  # the source paid for what was copied
                self._touched = dict.fromkeys(self.nodes)
            case ev.StepStarted():
                _reopen(self._node(event, event.kind))
                self._steps.add(event.path)
            case ev.StepRetrying():
                node = self._node(event, "step")
                node.attempts = max(node.attempts, event.attempt)
                _reopen(node)
            case ev.CallStarted():
                self._call_started(event)
            case ev.ModelStarted():
                self._attempt(self._node(event, "model"))
            case ev.Finished():
                self._finished(event)
            case ev.SkillUsed() if event.name not in self._node(event, "call").skills_used:
                self.nodes[event.path].skills_used.append(event.name)
            case ev.ArtifactAdded():
                self._node(event, "call").artifacts = [event.to_artifact()]
            case ev.WaitOpened():
                self.waits[event.id] = event
                if event.kind != "timer":
                    self._node(event, "call").capability = event.capability
            case ev.WaitAnswered() | ev.WaitWithdrawn():
                self._wait_closed(event)
        if event.path in self.nodes:
            self._touched[event.path] = None

    def view(self, path: str) -> NodeReport:
        """A node as it stands now, without its children or their artifacts."""
        node = copy(self.nodes[path])
        node.status = self._status(node)
        if node.kind in _BLOCKS and node.children:
            self._sum_up(node, self.parents[path])
        if node.status in UNDER_WAY:
            node.duration_ms = (self.last.ts - node.started_at) * 1000
        node.tool_calls = [self._tool_call(call) for call in node.tool_calls]
        node.children = []
        return node

    def report(self) -> NodeReport:
        views = {path: self.view(path) for path in self.nodes}
        for path, view in reversed(views.items()):  # children before their parents
            view.children = [views[child.path] for child in self.nodes[path].children]
            view.artifacts = [it for node in (*view.children, view) for it in node.artifacts]
            if view.kind == "for_each":
                view.children.sort(key=lambda child: paths.natural_order(child.path))
        return views[self.root.path]

    def take_changed(self) -> list[str]:
        """The paths whose view may have changed since the last call. New ones are in order."""
        pending = self._pending_paths()
        touched = [*self._touched, *(it for it in pending ^ self._was_pending if it in self.nodes)]
        self._touched, self._was_pending = {}, pending
        beside = (block for path in touched for block in self._blocks_beside(path))
        return list(dict.fromkeys([*touched, *beside]))

    def _blocks_beside(self, path: str) -> Iterator[str]:
        if self.nodes[path].kind in _IMPLIED:
            yield from (it.path for it in self.nodes[path].children if it.status == "running")
        if (parent := self.parents.get(path)) and parent.kind in _BLOCKS:
            yield parent.path

    def _node(self, event: ev.Event, kind: str) -> NodeReport:
        return self.nodes.get(event.path) or self._add(event.path, kind, event.ts)

    def _add(self, path: str, kind: str, ts: float) -> NodeReport:
        between, parent = path, self.root
        for outer in paths.lineage(paths.parent(path)):
            if outer in self.nodes and self.nodes[outer].kind != "model":
                parent = self.nodes[outer]
                break
            between = outer
        if between != path and parent.kind in _IMPLIED:
            parent = self._add(between, _IMPLIED[parent.kind], ts)
        node = self.nodes[path] = NodeReport(path, kind, started_at=ts)
        self.parents[path], self._touched[path] = parent, None
        parent.children.append(node)
        return node

    def _attempt(self, node: NodeReport) -> None:
        self._intents[node.path] = self._intents.get(node.path, 0) + 1
        node.attempts = max(node.attempts, self._intents[node.path])
        _reopen(node)

    def _call_started(self, event: ev.CallStarted) -> None:
        node = self._node(event, event.kind)
        node.kind, node.capability, node.input = event.kind, event.capability, clone(event.input)
        (self._attempt if event.effect else _reopen)(node)
        if isinstance(event, ev.ToolStarted) and event.path not in self._tool_calls:
            self._tool_calls.add(event.path)
            call = {"id": event.call_id, "name": event.capability, "path": event.path}
            self.parents[event.path].tool_calls.append(call)

    def _finished(self, event: ev.Finished) -> None:
        node = self._node(event, "item" if isinstance(event, ev.ItemFinished) else "step")
        node.duration_ms = (event.ts - node.started_at) * 1000
        if node.status == "abandoned":
            node.error, node.error_code = event.error or node.error, event.error_code
            return  # whatever the step around it says, the function may still have acted
        node.status, node.error, node.error_code = event.status, event.error, event.error_code
        node.metadata |= clone(event.metadata or {})
        if not isinstance(event, ev.ItemFinished):
            node.output = clone(event.output)
        if isinstance(event, ev.CallFinished):
            node.traceback = event.traceback
        if isinstance(event, ev.ModelFinished) and event.usage:
            node.metadata["model"] = event.model
            self._charge(node, Usage(**event.usage))

    def _charge(self, node: NodeReport | None, usage: Usage) -> None:
        while node:
            node.usage += usage
            self._touched[node.path] = None
            node = self.parents.get(node.path)

    def _wait_closed(self, event: ev.WaitAnswered | ev.WaitWithdrawn) -> None:
        wait, node = self.waits.pop(event.id), self.nodes.get(event.path)
        if node and isinstance(event, ev.WaitWithdrawn) and node.kind == "call":
            node.status = "cancelled"
        if node and isinstance(event, ev.WaitAnswered) and wait.kind == "approval":
            answer = event.value if isinstance(event.value, dict) else {"approved": event.value}
            record = {"id": wait.id, "capability": wait.capability, "by": event.by, "at": event.ts}
            node.approvals.append({**record, **clone(answer)})

    def _pending_paths(self) -> set[str]:
        if self._pending is None:
            self._pending = {wait.path for wait in self.waits.values()}
            # Until the run parks, what encloses a wait may have other work under way.
            if isinstance(self.last, ev.RunWaiting):
                self._pending = self._pending.union(*map(paths.lineage, self._pending))
        return self._pending

    def _status(self, node: NodeReport) -> str:
        return "pending" if node.path in self._pending_paths() else node.status

    def _tool_call(self, call: JsonObject) -> JsonObject:
        node = self.nodes[call["path"]]
        return {**call, "input": node.input, "status": self._status(node)}

    def _sum_up(self, block: NodeReport, step: NodeReport) -> None:
        """A block has no events for what its steps, and the step around it, already say."""
        if block.status == "running":
            last, name = block.children[-1], unquote(block.path.rpartition("/")[2])
            block.duration_ms = (last.started_at - block.started_at) * 1000 + last.duration_ms
            unfinished = (*UNDER_WAY, "cancelled", "abandoned")
            is_branch, around = block.kind == "branch", self._status(step)
            if is_branch and around == "success" and name in (step.output or ()):
                block.status = "success"
            elif is_branch and not any(self._status(it) in unfinished for it in block.children):
                block.status = "failed" if last.status == "failed" else "success"
            elif around not in UNDER_WAY:
                block.status = "cancelled"
        if block.status == "success":
            gave = [child for child in block.children if self._status(child) == "success"]
            block.output = gave[-1].output if gave else None


def _reopen(node: NodeReport) -> None:
    node.status, node.error, node.error_code, node.traceback = "running", None, None, None
