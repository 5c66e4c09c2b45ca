"""A run's result and its tree of calls, as derived from its events."""

from collections.abc import Sequence
from functools import cache, partial
from urllib.parse import unquote

from capability_runtime.errors import ErrorCode
from capability_runtime.journal.ledger import Ledger
from capability_runtime.protocol import events as ev
from capability_runtime.specs import paths
from capability_runtime.specs.results import (
    PENDING,
    RUNNING,
    CapabilityResult,
    CapabilityStatus,
    NodeReport,
    Usage,
)
from capability_runtime.specs.values import JsonObject, clone

_IMPLIED = {"for_each": "item", "repeat": "item", "parallel": "branch"}


def result_of(events: Sequence[ev.Event], ledger: Ledger | None = None) -> CapabilityResult:
    """How the run stands after these events."""
    ledger = ledger or Ledger(events)
    last = ledger.last
    # A parked run lists its waits in written order, however they were scheduled.
    open_ids = last.waits if isinstance(last, ev.RunWaiting) else ledger.open_waits
    result = CapabilityResult(
        status=PENDING if isinstance(last, ev.RunWaiting) else RUNNING,
        waits=[ledger.open_waits[id].to_wait() for id in open_ids if id in ledger.open_waits],
        run_id=last.run_id,
        usage=ledger.usage,
        artifacts=[artifact.to_artifact() for artifact in ledger.artifacts.values()],
        duration_ms=ledger.active_s(last.ts) * 1000,
        _report=cache(partial(report_of, events)),
    )
    if isinstance(last, ev.RunFinished):
        result.status, result.output = CapabilityStatus(last.status), clone(last.output)
        result.error, result.metadata = last.error, clone(last.metadata or {})
        result.error_code = ErrorCode(last.error_code) if last.error_code else None
    return result


def report_of(events: Sequence[ev.Event]) -> NodeReport:
    tree = _Tree(events[0])
    for event in events:
        tree.apply(event)
    return tree.finish(events[-1])


class _Tree:
    def __init__(self, first: ev.Event) -> None:
        self.root = NodeReport(first.path, "run", started_at=first.ts)
        self.nodes = {first.path: self.root}
        self.parents: dict[str, NodeReport] = {}
        self.steps: set[str] = set()
        self.intents: dict[str, int] = {}
        self.waits: dict[str, ev.WaitOpened] = {}
        self.tool_calls: dict[str, JsonObject] = {}

    def node(self, event: ev.Event, kind: str) -> NodeReport:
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
        self.parents[path] = parent
        parent.children.append(node)
        return node

    def apply(self, event: ev.Event) -> None:
        match event:
            case ev.RunStarted():
                self.root.capability, self.root.input = event.capability, clone(event.input)
            case ev.RunPinned() if self.root.path in event.specs:
                self.root.kind = event.specs[self.root.path]["kind"]
            case ev.RunResumed():
                _reopen(self.root)
                # A step that the revised run still has is announced again. Any other is void.
                for path in self.steps if event.revised else ():
                    if self.nodes[path].status == "failed":
                        self.nodes[path].status = "cancelled"
            case ev.RunForked():
                for node in self.nodes.values():
                    node.usage = Usage()  # the source paid for what was copied
            case ev.StepStarted():
                _reopen(self.node(event, event.kind))
                self.steps.add(event.path)
            case ev.StepRetrying():
                node = self.node(event, "step")
                node.attempts = max(node.attempts, event.attempt)
                _reopen(node)
            case ev.CallStarted():
                self._call_started(event)
            case ev.ModelStarted():
                self._attempt(self.node(event, "model"))
            case ev.Finished():
                self._finished(event)
            case ev.SkillUsed() if event.name not in self.nodes[event.path].skills_used:
                self.nodes[event.path].skills_used.append(event.name)
            case ev.ArtifactAdded():
                self.nodes[event.path].artifacts = [event.to_artifact()]
            case ev.WaitOpened():
                self.waits[event.id] = event
                if event.kind != "timer":
                    self.node(event, "call").capability = event.capability
            case ev.WaitAnswered() | ev.WaitWithdrawn():
                self._wait_closed(event)

    def _attempt(self, node: NodeReport) -> None:
        self.intents[node.path] = self.intents.get(node.path, 0) + 1
        node.attempts = max(node.attempts, self.intents[node.path])
        _reopen(node)

    def _call_started(self, event: ev.CallStarted) -> None:
        node = self.node(event, event.kind)
        node.kind, node.capability, node.input = event.kind, event.capability, clone(event.input)
        (self._attempt if event.effect else _reopen)(node)
        if isinstance(event, ev.ToolStarted) and event.path not in self.tool_calls:
            call = {"id": event.call_id, "name": event.capability, "path": event.path}
            self.tool_calls[event.path] = call
            self.parents[event.path].tool_calls.append(call)

    def _finished(self, event: ev.Finished) -> None:
        node = self.node(event, "item" if isinstance(event, ev.ItemFinished) else "step")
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
            node.usage += Usage(**event.usage)
            node.metadata["model"] = event.model

    def _wait_closed(self, event: ev.WaitAnswered | ev.WaitWithdrawn) -> None:
        wait, node = self.waits.pop(event.id), self.nodes.get(event.path)
        if node and isinstance(event, ev.WaitWithdrawn) and node.kind == "call":
            node.status = "cancelled"
        if node and isinstance(event, ev.WaitAnswered) and wait.kind == "approval":
            answer = event.value if isinstance(event.value, dict) else {"approved": event.value}
            record = {"id": wait.id, "capability": wait.capability, "by": event.by, "at": event.ts}
            node.approvals.append({**record, **clone(answer)})

    def finish(self, last: ev.Event) -> NodeReport:
        for wait in self.waits.values():
            # Until the run parks, what encloses a wait may have other work under way.
            for path in (
                paths.lineage(wait.path) if isinstance(last, ev.RunWaiting) else [wait.path]
            ):
                if node := self.nodes.get(path):
                    node.status = "pending"
        for path, call in self.tool_calls.items():
            call |= {"input": self.nodes[path].input, "status": self.nodes[path].status}
        for path, node in reversed(self.nodes.items()):  # children before their parents
            if node.kind in ("item", "branch") and node.children:
                _sum_up(node, self.parents[path])
            if node.status in ("running", "pending"):
                node.duration_ms = (last.ts - node.started_at) * 1000
            if node.kind == "for_each":
                node.children.sort(key=lambda child: paths.natural_order(child.path))
            if node is not self.root:
                self.parents[path].artifacts[:0] = node.artifacts
                if node.usage.model_calls:
                    self.parents[path].usage += node.usage
        return self.root


def _reopen(node: NodeReport) -> None:
    node.status, node.error, node.error_code, node.traceback = "running", None, None, None


def _sum_up(block: NodeReport, step: NodeReport) -> None:
    """A block has no events for what its steps, and the step around it, already say."""
    if block.status == "running":
        last, name = block.children[-1], unquote(block.path.rpartition("/")[2])
        block.duration_ms = (last.started_at - block.started_at) * 1000 + last.duration_ms
        statuses = {child.status for child in block.children}
        if block.kind == "branch" and step.status == "success" and name in (step.output or ()):
            block.status = "success"
        elif block.kind == "branch" and not statuses & {
            "running",
            "pending",
            "cancelled",
            "abandoned",
        }:
            block.status = "failed" if last.status == "failed" else "success"
        elif step.status not in ("running", "pending"):
            block.status = "cancelled"
    if block.status == "success":
        gave = [child for child in block.children if child.status == "success"]
        block.output = gave[-1].output if gave else None
