"""Draws capabilities as a Mermaid flowchart: a box for each workflow, and one for the agents."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count

from capability_runtime.registry.capability import Capability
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
)
from capability_runtime.specs.values import JsonValue, as_text, brief

_WIDTH = 60
_SHAPES = {"agent": "([{}])", "workflow": "[[{}]]", "control": "{{{{{}}}}}", "ask": "[/{}/]"}
_SHAPES |= dict.fromkeys(("value", "sleep", "fail"), "({})")
_STYLES = {
    "agent": "fill:#e4dcfa,stroke:#6f55b8,color:#111",
    "function": "fill:#dcebfa,stroke:#3d75ad,color:#111",
    "workflow": "fill:#dcf3e3,stroke:#3b8a55,color:#111",
    "plain": "fill:#f3f3f3,stroke:#777,color:#111",
    "fail": "fill:#fadcdc,stroke:#b84444,color:#111",
    "person": "fill:#ffe9b8,stroke:#b87d00,color:#111",
    "conditional": "stroke-dasharray:6 4",
    "box": "fill:#88888814,stroke:#999",
}
# Quotes do not stop Mermaid from finding Markdown, HTML, icons, formulas and its own statements.
_SPECIAL = re.compile(r"[^\w ,.()'=?/-]|(?<![^\W_])[_-]|[_.](?![^\W_])|(?<=direction) |(?<=www)\.")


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


class _Chart:
    """Mermaid's syntax. Names are made up here, so users' text stands only in labels."""

    def __init__(self) -> None:
        self._lines, self._indent = ["flowchart TB"], "  "
        self._names = (f"n{n}" for n in count(1))
        self._styled: dict[str, list[str]] = {style: [] for style in _STYLES}

    def node(self, shape: str, title: str, notes: list[str], *styles: str) -> str:
        label = "<br>".join([f"<b>{_escape(title)}</b>", *map(_escape, notes)])
        name = self._name(*styles)
        self._add(name + _SHAPES.get(shape, "[{}]").format(f'"{label}"'))
        return name

    def edge(self, start: str, end: str, label: str = "", arrow: str = "-->") -> None:
        self._add(
            f'{start} {arrow}|"{_escape(label)}"| {end}' if label else f"{start} {arrow} {end}"
        )

    @contextmanager
    def box(self, title: str = "", direction: str = "TB") -> Iterator[str]:
        name = self._name("box")
        self._add(f'subgraph {name}["{_escape(title) or " "}"]')
        self._indent += "  "
        self._add(f"direction {direction}")
        yield name
        self._indent = self._indent[2:]
        self._add("end")

    def text(self) -> str:
        used = {style: names for style, names in self._styled.items() if names}
        looks = [f"  classDef {style} {_STYLES[style]}" for style in used]
        looks += [f"  class {','.join(names)} {style}" for style, names in used.items()]
        return "\n".join([*self._lines, *looks, ""])

    def _name(self, *styles: str) -> str:
        name = next(self._names)
        for style in styles:
            self._styled[style].append(name)
        return name

    def _add(self, line: str) -> None:
        self._lines.append(self._indent + line)


class _Drawing:
    def __init__(self, registry: Registry) -> None:
        self.chart = _Chart()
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
        style = "person" if approval else kind if kind in _STYLES else "function"
        return self.chart.node(kind, id, [", ".join([kind, *notes]), *approval], style)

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
        ids = list(nodes)
        needs = _needs(block) if dataflow else {id: {*ids[:n][-1:]} for n, id in enumerate(ids)}
        for id, node in nodes.items():
            if not needs[id]:
                self.chart.edge(head, node, label)
            for earlier in sorted(needs[id], key=ids.index):
                self.chart.edge(nodes[earlier], node)
        awaited = set().union(*needs.values())
        return [node for id, node in nodes.items() if id not in awaited]

    def _step(self, step: AnyStep, dataflow: bool) -> str:
        notes = list(_notes(step))
        dashes = [] if step.when is True else ["conditional"]
        if isinstance(step, Step):
            kind, approval = self._callee(step.call)
            style = "person" if approval else kind if kind in _STYLES else "function"
            notes = [f"{kind} {step.call}", *notes, *approval]
            return self.chart.node(kind, step.id, notes, style, *dashes)
        if not isinstance(step, LoopStep | RepeatStep | ParallelStep | ConditionalStep):
            style = {"ask": "person", "fail": "fail"}.get(step.kind, "plain")
            return self.chart.node(step.kind, step.id, notes, style, *dashes)
        with self.chart.box() as box:
            head = self.chart.node("control", step.id, notes, "plain", *dashes)
            if isinstance(step, LoopStep) and step.call:
                self.chart.edge(head, self._capability(step.call))
            for label, (_, block) in zip(_labels(step), step.blocks(), strict=False):
                last = self._block(head, label, block, dataflow)
                for node in last if isinstance(step, RepeatStep) else ():
                    self.chart.edge(node, head, "again", "-.->")
        return box


def _needs(block: Branch) -> dict[str, set[str]]:
    needs: dict[str, set[str]] = {}
    barrier: set[str] = set()
    since_barrier: set[str] = set()
    for step in block:
        if step.depends_on is None:
            needs[step.id], barrier, since_barrier = barrier | since_barrier, {step.id}, set()
        else:
            needs[step.id] = barrier | {id for id in step.depends_on if id in needs}
            since_barrier.add(step.id)
    return needs


def _labels(step: AnyStep) -> list[str]:
    """What the arrow into each of its blocks says."""
    if isinstance(step, ConditionalStep):
        return [*(brief(value, _WIDTH) for value, _ in step.cases), "default"]
    return list(map(_short, step.parallel)) if isinstance(step, ParallelStep) else [""]


def _notes(step: AnyStep) -> Iterator[str]:
    if isinstance(step, LoopStep):
        yield f"for each {step.item_name} in {_short(step.for_each)}"
        if step.concurrency > 1:
            yield f"{step.concurrency} at a time"
        if step.fail_strategy != "abort":
            yield f"{step.fail_strategy} failed items"
    elif isinstance(step, RepeatStep):
        yield f"repeat {'' if step.until is None else 'up to '}{step.max_iterations} times"
        if step.until is not None:
            yield f"until {_short(step.until)}"
    elif isinstance(step, ParallelStep):
        yield f"parallel, {step.join}"
    elif not isinstance(step, Step):
        yield f"{step.kind} {_short(getattr(step, step.kind))}"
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
    """On one line, and without the braces around a lone expression."""
    text = " ".join(as_text(value).split())
    if text.startswith("${{") and text.endswith("}}") and text.count("${{") == 1:
        text = text[3:-2].strip()
    return text if len(text) <= _WIDTH else text[: _WIDTH - 1] + "…"


def _escape(text: str) -> str:
    visible = "".join(c if c.isprintable() or c in "\u200c\u200d" else ascii(c)[1:-1] for c in text)
    return _SPECIAL.sub(lambda match: f"#{ord(match[0])};", visible)
