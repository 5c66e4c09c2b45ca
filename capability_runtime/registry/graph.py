"""Draws capabilities as a Mermaid flowchart: a box for each workflow, and one for the agents."""

from collections.abc import Iterator

from capability_runtime.registry.capability import Capability
from capability_runtime.registry.flowchart import Flowchart
from capability_runtime.registry.registry import Registry, reachable
from capability_runtime.specs.capabilities import AgentSpec, WorkflowSpec
from capability_runtime.specs.steps import (
    AnyStep,
    AskStep,
    Branch,
    ConditionalStep,
    LoopStep,
    ParallelStep,
    RepeatStep,
    Step,
    needs_of,
)
from capability_runtime.specs.values import JsonValue, as_text, short_repr

_WIDTH = 60


def mermaid(registry: Registry, id: str | None) -> str:
    """Everything that is registered, or one capability and all that it is known to call."""
    shown = registry.entries.capabilities
    if id is not None:
        shown = reachable(registry.get(id).id, registry.find)
    drawing = _Drawing(registry)
    for it in shown.values():
        if isinstance(it.spec, WorkflowSpec):
            drawing.workflow(it, it.spec)
    called = {callee for it in shown.values() for callee in it.spec.dependencies()}
    drawing.tools(
        [
            it
            for it in shown.values()
            if (isinstance(it.spec, AgentSpec) and it.spec.tools)
            or not (isinstance(it.spec, WorkflowSpec) or it.id in called)
        ]
    )
    return drawing.chart.text()


class _Drawing:
    def __init__(self, registry: Registry) -> None:
        self.chart = Flowchart()
        self._registry = registry

    def workflow(self, capability: Capability, spec: WorkflowSpec) -> None:
        dataflow = spec.engine == "dataflow"
        with self.chart.box():
            head = self._capability(capability.id, *(["dataflow"] if dataflow else []))
            self._block(head, "", spec.steps, dataflow)

    def tools(self, capabilities: list[Capability]) -> None:
        if not capabilities:
            return
        with self.chart.box(direction="LR"):
            ids = [id for it in capabilities for id in (it.id, *it.spec.dependencies())]
            nodes = {id: self._capability(id) for id in dict.fromkeys(ids)}
            for it in capabilities:
                for tool in it.spec.dependencies():
                    self.chart.edge(nodes[it.id], nodes[tool], "tool", "-.->")

    def _capability(self, id: str, *notes: str) -> str:
        kind, approval = self._callee(id)
        notes = (", ".join([kind, *notes]), *approval)
        return self.chart.node(kind, id, notes, _style(kind, approval))

    def _callee(self, id: str) -> tuple[str, list[str]]:
        """Its kind, and a note if it needs approval."""
        prefix, _, tool = id.partition(".")
        rule: bool | str | list[str] = False
        kind = "unregistered"
        if capability := self._registry.find(id):
            kind, rule = capability.spec.kind, capability.spec.approval
        elif server := self._registry.entries.servers.get(prefix):
            kind = "MCP"
            rule = server.spec.approval if tool == "*" else server.spec.approval_for(tool)
        if isinstance(rule, bool) or not rule:
            return kind, ["needs approval"] if rule else []
        if isinstance(rule, list):
            return kind, [f"needs approval for {_short(', '.join(rule))}"]
        return kind, [f"needs approval if {_short(rule)}"]

    def _block(self, head: str, label: str, block: Branch, dataflow: bool) -> list[str]:
        """Hangs a block beneath `head`, and returns the nodes that nothing in it waits for."""
        if not block:
            self.chart.edge(head, self.chart.node("value", "nothing", [], "plain"), label)
        nodes = {step.id: self._step(step, dataflow) for step in block}
        ids, needs = list(nodes), arrows_into(block, dataflow)
        for id, node in nodes.items():
            if not needs[id]:
                self.chart.edge(head, node, label)
            for earlier in sorted(needs[id], key=ids.index):
                self.chart.edge(nodes[earlier], node)
        awaited = set().union(*needs.values())
        return [node for id, node in nodes.items() if id not in awaited]

    def _step(self, step: AnyStep, dataflow: bool) -> str:
        notes = list(notes_on(step))
        dashes = [] if step.when is True else ["conditional"]
        if isinstance(step, Step):
            kind, approval = self._callee(step.call)
            notes = [f"{kind} {step.call}", *notes, *approval]
            return self.chart.node(kind, step.id, notes, _style(kind, approval), *dashes)
        if not isinstance(step, LoopStep | RepeatStep | ParallelStep | ConditionalStep):
            style = {"ask": "person", "fail": "fail"}.get(step.kind, "plain")
            return self.chart.node(step.kind, step.id, notes, style, *dashes)
        with self.chart.box() as box:
            head = self.chart.node("control", step.id, notes, "plain", *dashes)
            if isinstance(step, LoopStep) and step.call:
                self.chart.edge(head, self._capability(step.call))
            for label, (_, block) in zip(labels_of(step), step.blocks(), strict=False):
                last = self._block(head, label, block, dataflow)
                for node in last if isinstance(step, RepeatStep) else ():
                    self.chart.edge(node, head, "again", "-.->")
        return box


def _style(kind: str, approval: list[str]) -> str:
    return "person" if approval else kind if kind in ("agent", "workflow") else "function"


def arrows_into(block: Branch, dataflow: bool) -> dict[str, set[str]]:
    """The steps that each one follows, less those that others imply, as a barrier has many."""
    if not dataflow:
        ids = list(dict.fromkeys(step.id for step in block))
        return {id: {ids[n - 1]} if n else set() for n, id in enumerate(ids)}
    before: dict[str, set[str]] = {}
    direct = {}
    for id, needed in needs_of(block).items():
        implied = set[str]().union(*(before[it] for it in needed))
        direct[id], before[id] = needed - implied, needed | implied
    return direct


def labels_of(step: AnyStep) -> list[str]:
    """What the arrow into each of its blocks says."""
    if isinstance(step, ConditionalStep):
        return [*(short_repr(value, _WIDTH) for value, _ in step.cases), "default"]
    return list(map(_short, step.parallel)) if isinstance(step, ParallelStep) else [""]


def notes_on(step: AnyStep) -> Iterator[str]:
    if isinstance(step, LoopStep):
        yield f"for each {step.item_name} in {_short(step.for_each)}"
        if step.max_iterations is not None:
            yield f"the first {step.max_iterations}"
        if step.concurrency > 1:
            yield f"{step.concurrency} at a time"
        if step.fail_strategy != "abort":
            yield f"{step.fail_strategy} failed items"
    elif isinstance(step, RepeatStep):
        yield f"repeat {'' if step.until is None else 'up to '}{step.max_iterations} times"
        if step.until is not None:
            yield f"until {_short(step.until)}"
    elif isinstance(step, ParallelStep):
        yield f"parallel: {step.join}"
    elif not isinstance(step, Step):
        yield f"{step.kind}: {_short(getattr(step, step.kind))}"
    if isinstance(step, AskStep) and step.expires_s:
        yield f"expires in {step.expires_s:g} s"
    if step.when is not True:
        yield f"when {_short(step.when)}"
    if step.retry:
        yield f"up to {step.retry.attempts} attempts"
    if step.timeout_s:
        yield f"timeout {step.timeout_s:g} s"
    if step.on_error == "continue":
        yield "continues on error"


def _short(value: JsonValue) -> str:
    """On one line, and without the braces around a lone expression. Of an object, its keys."""
    if isinstance(value, dict):
        value = "{" + ", ".join(value) + "}"
    text = " ".join(as_text(value).split())
    if text.startswith("${{") and text.endswith("}}") and text.count("${{") == 1:
        text = text[3:-2].strip()
    return text if len(text) <= _WIDTH else text[: _WIDTH - 1] + "…"
