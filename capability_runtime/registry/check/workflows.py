"""Checks a workflow's steps in written order, and finds recursion that can never end."""

import re
from collections.abc import Callable, Iterator

from jinja2 import nodes

from capability_runtime.errors import suggest
from capability_runtime.registry.capability import Capability
from capability_runtime.registry.check import shapes
from capability_runtime.registry.check.expressions import ExpressionCheck, StaticScope, tree_of
from capability_runtime.registry.check.shapes import Shape
from capability_runtime.specs import steps
from capability_runtime.specs.capabilities import AgentSpec, WorkflowSpec
from capability_runtime.specs.shorthand import expand_type
from capability_runtime.specs.steps import AnyStep, Branch, ConditionalStep, FailStep, Step, walk
from capability_runtime.specs.values import BadValue, Location, as_text, kind_of, same, short_repr

_BARE_PATH = re.compile(r"(input|steps|item)\.[\w.]+")


class WorkflowCheck:
    def __init__(
        self,
        spec: WorkflowSpec,
        expressions: ExpressionCheck,
        callee: Callable[[str, Location], Capability | None],
    ) -> None:
        self._spec, self._expressions, self._callee = spec, expressions, callee
        self._report, self._shape = expressions.report, expressions.shape
        self._all = {step.id for _, step in walk(spec.steps)}
        self._started: set[str] = set()
        self._ended: set[str] = set()
        expressions.absent = self._absent

    def run(self, scope: StaticScope, wanted: Shape) -> None:
        scope = scope.inside(steps={}, results={})
        shape, scope = self._block(self._spec.steps, ("steps",), scope)
        if self._spec.output is not None:
            shape = self._shape(self._spec.output, ("output",), scope)
            self._expressions.fit(self._spec.output, shape, wanted, ("output",), "output")
        elif mismatch := shapes.type_mismatch(shape, wanted):
            self._report(f"the last step's output does not fit: {mismatch}", ("output_schema",))

    def _absent(self, id: str, scope: StaticScope) -> str:
        if id in self._ended:
            return (
                f"step '{id}' is out of scope: it is inside another block; use that block's output"
            )
        if id in self._started:
            return f"step '{id}' has not ended here: a step cannot refer to itself or one around it"
        if id in self._all:
            return f"step '{id}' comes later; a step can refer only to earlier ones"
        return f"unknown step '{id}'{suggest(id, scope.steps)}"

    def _block(self, block: Branch, at: Location, scope: StaticScope) -> tuple[Shape, StaticScope]:
        """Return the shape of the block's output, and the scope at its end."""
        outputs = [shapes.NULL]
        for n, step in enumerate(block):
            if step.id in self._started:
                self._report(f"duplicate step id '{step.id}'", (*at, n, "id"))
            self._started.add(step.id)
            for k, id in enumerate(step.after):
                if id not in scope.steps:
                    self._report(self._absent(id, scope), (*at, n, "after", k))
            self._expressions.condition(step.when, (*at, n, "when"), scope)
            when = tree_of(step.when)
            shape = self._step(step, (*at, n), scope.assuming(when, True))
            scope.steps[step.id] = (step, shape)
            self._ended.add(step.id)
            if isinstance(step, FailStep) and step.on_error == "fail":
                scope = scope.assuming(when, False)
            if not isinstance(step, FailStep):
                outputs = [*outputs, shape] if scope.why_missing(step.id) else [shape]
            elif step.when is True and step.on_error == "fail":
                outputs = [{}]
        return shapes.either(outputs), scope

    def _step(self, step: AnyStep, at: Location, scope: StaticScope) -> Shape:
        match step:
            case Step():
                return self._call(step, at, scope)
            case steps.LoopStep():
                return self._for_each(step, at, scope)
            case steps.RepeatStep():
                inner = scope.inside(index=shapes.INTEGER, previous={})
                shape, end = self._block(step.repeat, (*at, "repeat"), inner)
                if step.until is not None:
                    self._expressions.condition(step.until, (*at, "until"), end)
                return shape
            case steps.ParallelStep():
                blocks = {
                    str(place[1]): self._block(block, (*at, *place), scope.inside())[0]
                    for place, block in step.blocks()
                }
                some: Shape = {} if step.join == "all_success" else {"required": []}
                return shapes.object_of(blocks) | some
            case ConditionalStep():
                return self._switch(step, at, scope)
            case steps.AskStep():
                self._shape(step.ask, (*at, "ask"), scope)
                faults: list[BadValue] = []
                answer = expand_type(step.answer, faults)
                for fault in faults:
                    self._report(fault.message, (*at, "answer", *fault.location))
                return answer
            case steps.SleepStep():
                at, seconds = (*at, "sleep"), {**shapes.NUMBER, "minimum": 0}
                shape = self._shape(step.sleep, at, scope)
                self._expressions.fit(step.sleep, shape, seconds, at, "seconds to sleep")
                return shapes.NULL
            case steps.ValueStep():
                return self._shape(step.value, (*at, "value"), scope)
            case FailStep():
                return self._shape(step.fail, (*at, "fail"), scope)

    def _call(self, step: Step | steps.LoopStep, at: Location, scope: StaticScope) -> Shape:
        given = self._shape(step.input, (*at, "input"), scope)
        callee = self._callee(step.call or "", (*at, "call"))
        if callee is None:
            return {}
        input = step.input
        if shapes.kinds(given) == {"string"}:
            input, given = {"message": input}, shapes.object_of({"message": given})
        wanted = callee.input.json if callee.input else {"type": "object"}
        self._expressions.fit(input or {}, given, wanted, (*at, "input"), f"input of '{callee.id}'")
        if callee.output:
            return callee.output.shape
        is_text = isinstance(callee.spec, AgentSpec) and callee.spec.output_schema is None
        return shapes.TEXT if is_text else {}

    def _for_each(self, step: steps.LoopStep, at: Location, scope: StaticScope) -> Shape:
        items = self._shape(step.for_each, (*at, "for_each"), scope)
        if mismatch := shapes.type_mismatch(items, shapes.LIST):
            self._report(f"for_each needs a list: {mismatch}", (*at, "for_each"))
        item = {} if mismatch else shapes.item_of(items)
        inner = scope.inside(**{step.item_name: item, "index": shapes.INTEGER})
        if step.steps:
            shape = self._block(step.steps, (*at, "steps"), inner)[0]
        else:
            shape = self._call(step, at, inner)
        return {"type": "array", "items": {} if step.fail_strategy == "collect" else shape}

    def _switch(self, step: ConditionalStep, at: Location, scope: StaticScope) -> Shape:
        subject = self._shape(step.switch, (*at, "switch"), scope)
        cases, tree = [value for value, _ in step.cases], tree_of(step.switch)
        values = shapes.choices(subject)
        missed = [value for value in values or () if not any(same(value, case) for case in cases)]
        if missed and step.default is None and not (tree and scope.narrows(tree)):
            names = ", ".join(map(short_repr, missed))
            message = f"the switch has no case for {names}; add one, or a default"
            self._report(message, (*at, "switch"))
        if isinstance(step.switch, str) and _BARE_PATH.fullmatch(step.switch):
            self._report("this is plain text; write it inside ${{ }}", (*at, "switch"))
        outputs, otherwise = [], scope
        for n, (case, block) in enumerate(step.cases):
            is_foreign = shapes.type_mismatch({"type": kind_of(case)}, subject) and case is not None
            if is_foreign or (values and not any(same(case, value) for value in values)):
                hint = suggest(str(case), map(as_text, values or ()))
                self._report(f"case {short_repr(case)} can never match{hint}", (*at, "cases", n, 0))
            test, truth = _case_test(tree, case)
            inner, otherwise = scope.assuming(test, truth), otherwise.assuming(test, not truth)
            outputs.append(self._block(block, (*at, "cases", n, 1), inner.inside())[0])
        if step.default is not None:
            outputs.append(self._block(step.default, (*at, "default"), otherwise.inside())[0])
        return shapes.either(outputs)


def _case_test(subject: nodes.Node | None, case: object) -> tuple[nodes.Node | None, bool]:
    """A condition, and the truth that it has when this case is chosen."""
    if subject is None or isinstance(case, bool):
        return subject, bool(case)
    return nodes.Compare(subject, [nodes.Operand("eq", nodes.Const(case))]), True


def endless_cycles(
    roots: list[Capability], find: Callable[[str], Capability | None]
) -> Iterator[tuple[Capability, Location, list[str]]]:
    """Yield each endless cycle as a workflow in it, its call's location, and the cycle's ids."""
    workflows = {root.id: root.spec for root in roots if isinstance(root.spec, WorkflowSpec)}
    callees = [id for spec in workflows.values() for id in spec.dependencies()]
    for id in callees:
        if id not in workflows and (callee := find(id)) and isinstance(callee.spec, WorkflowSpec):
            workflows[id] = callee.spec
            callees += callee.spec.dependencies()
    endless = set(workflows)
    while ending := {id for id in endless if not _unconditional_call(workflows[id].steps, endless)}:
        endless -= ending
    reported: set[str] = set()
    for root in roots:
        chain = [root.id]
        while root.id in endless and chain.count(chain[-1]) == 1:
            step = _unconditional_call(workflows[chain[-1]].steps, endless)
            chain.append(step.call if step else chain[-1])
        if len(chain) > 1 and chain[-1] == root.id and root.id not in reported:
            reported.update(chain)
            block = workflows[root.id].steps
            call = _unconditional_call(block, endless)
            at = next(at for at, step in walk(block, ("steps",)) if step is call)
            yield root, (*at, "call"), chain


def _unconditional_call(block: Branch, endless: set[str]) -> Step | None:
    """Return a step that calls one of `endless` whenever the block runs."""
    for step in block:
        calls = [_unconditional_call(inner, endless) for _, inner in step.blocks()]
        if step.when is True:
            if isinstance(step, Step) and step.call in endless:
                return step
            needs_all = isinstance(step, ConditionalStep) or (
                isinstance(step, steps.ParallelStep) and step.join == "any_success"
            )
            if isinstance(step, ConditionalStep | steps.ParallelStep | steps.RepeatStep) and (
                all(calls) if needs_all else any(calls)
            ):
                return next(filter(None, calls), None)
        if any(isinstance(inner, FailStep) for _, inner in walk([step])):
            return None  # failing is a way out
    return None
