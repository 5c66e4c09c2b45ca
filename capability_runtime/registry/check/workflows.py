"""Walks a workflow's steps in written order, with the view that each one has."""

import re
from collections.abc import Callable

from jinja2 import nodes

from capability_runtime.errors import suggest
from capability_runtime.registry.capability import Capability
from capability_runtime.registry.check import shapes
from capability_runtime.registry.check.shapes import Shape
from capability_runtime.registry.check.templates import Templates
from capability_runtime.registry.check.view import View, tree_of
from capability_runtime.specs.capabilities import AgentSpec, WorkflowSpec
from capability_runtime.specs.shorthand import expand_type
from capability_runtime.specs.steps import (
    AnyStep,
    AskStep,
    Branch,
    ConditionalStep,
    FailStep,
    LoopStep,
    ParallelStep,
    RepeatStep,
    SleepStep,
    Step,
    ValueStep,
    walk,
)
from capability_runtime.specs.values import BadValue, Location, as_text, kind_of, same, short_repr


class WorkflowCheck:
    def __init__(
        self,
        spec: WorkflowSpec,
        templates: Templates,
        callee: Callable[[str, Location], Capability | None],
    ) -> None:
        self._spec, self._templates, self._callee = spec, templates, callee
        self._report, self._shape = templates.report, templates.shape
        self._all = {step.id for _, step in walk(spec.steps)}
        self._started: set[str] = set()
        self._ended: set[str] = set()
        templates.absent = self._absent

    def run(self, view: View, wanted: Shape) -> None:
        view = view.inside(steps={}, results={})
        shape, view = self._block(self._spec.steps, ("steps",), view)
        if self._spec.output is not None:
            shape = self._shape(self._spec.output, ("output",), view)
            self._templates.fit(self._spec.output, shape, wanted, ("output",), "output")
        elif clash := shapes.clash(shape, wanted):
            self._report(f"the last step's output does not fit: {clash}", ("output_schema",))

    def _absent(self, id: str, view: View) -> str:
        if id in self._ended:
            return (
                f"step '{id}' is out of scope: it is inside another block; use that block's output"
            )
        if id in self._started:
            return f"step '{id}' has not ended here: a step cannot refer to itself or one around it"
        if id in self._all:
            return f"step '{id}' comes later; a step can refer only to earlier ones"
        return f"unknown step '{id}'{suggest(id, view.steps)}"

    def _block(self, block: Branch, at: Location, view: View) -> tuple[Shape, View]:
        """The shape of the block's output, and the view from its end."""
        outputs = [shapes.NULL]
        for n, step in enumerate(block):
            if step.id in self._started:
                self._report(f"duplicate step id '{step.id}'", (*at, n, "id"))
            self._started.add(step.id)
            for k, id in enumerate(step.after):
                if id not in view.steps:
                    self._report(self._absent(id, view), (*at, n, "after", k))
            self._templates.condition(step.when, (*at, n, "when"), view)
            when = tree_of(step.when)
            shape = self._step(step, (*at, n), view.assuming(when, True))
            view.steps[step.id] = (step, shape)
            self._ended.add(step.id)
            if isinstance(step, FailStep) and step.on_error == "fail":
                view = view.assuming(when, False)
            if not isinstance(step, FailStep):
                outputs = [*outputs, shape] if view.may_lack(step.id) else [shape]
            elif step.when is True and step.on_error == "fail":
                outputs = [{}]
        return shapes.either(outputs), view

    def _step(self, step: AnyStep, at: Location, view: View) -> Shape:
        match step:
            case Step():
                return self._call(step, at, view)
            case LoopStep():
                return self._for_each(step, at, view)
            case RepeatStep():
                shape, end = self._block(
                    step.repeat, (*at, "repeat"), view.inside(index=shapes.INTEGER, previous={})
                )
                if step.until is not None:
                    self._templates.condition(step.until, (*at, "until"), end)
                return shape
            case ParallelStep():
                blocks = {
                    str(place[1]): self._block(block, (*at, *place), view.inside())[0]
                    for place, block in step.blocks()
                }
                some: Shape = {} if step.join == "all_success" else {"required": []}
                return shapes.object_of(blocks) | some
            case ConditionalStep():
                return self._switch(step, at, view)
            case AskStep():
                self._shape(step.ask, (*at, "ask"), view)
                faults: list[BadValue] = []
                answer = expand_type(step.answer, faults)
                for fault in faults:
                    self._report(fault.message, (*at, "answer", *fault.location))
                return answer
            case SleepStep():
                shape, seconds = (
                    self._shape(step.sleep, (*at, "sleep"), view),
                    {**shapes.NUMBER, "minimum": 0},
                )
                self._templates.fit(step.sleep, shape, seconds, (*at, "sleep"), "seconds to sleep")
                return shapes.NULL
            case ValueStep():
                return self._shape(step.value, (*at, "value"), view)
            case FailStep():
                return self._shape(step.fail, (*at, "fail"), view)

    def _call(self, step: Step | LoopStep, at: Location, view: View) -> Shape:
        given = self._shape(step.input, (*at, "input"), view)
        callee = self._callee(step.call or "", (*at, "call"))
        if callee is None:
            return {}
        input = step.input
        if shapes.kinds(given) == {"string"}:
            input, given = {"message": input}, shapes.object_of({"message": given})
        wanted = callee.input.json if callee.input else {"type": "object"}
        self._templates.fit(input or {}, given, wanted, (*at, "input"), f"input of '{callee.id}'")
        if callee.output:
            return callee.output.shape
        is_text = isinstance(callee.spec, AgentSpec) and callee.spec.output_schema is None
        return shapes.TEXT if is_text else {}

    def _for_each(self, step: LoopStep, at: Location, view: View) -> Shape:
        items = self._shape(step.for_each, (*at, "for_each"), view)
        if clash := shapes.clash(items, shapes.LIST):
            self._report(f"for_each needs a list: {clash}", (*at, "for_each"))
        item = {} if clash else shapes.item_of(items)
        inner = view.inside(**{step.item_name: item, "index": shapes.INTEGER})
        if step.steps:
            shape = self._block(step.steps, (*at, "steps"), inner)[0]
        else:
            shape = self._call(step, at, inner)
        return {"type": "array", "items": {} if step.fail_strategy == "collect" else shape}

    def _switch(self, step: ConditionalStep, at: Location, view: View) -> Shape:
        subject = self._shape(step.switch, (*at, "switch"), view)
        cases, tree = [value for value, _ in step.cases], tree_of(step.switch)
        values = shapes.choices(subject)
        missed = [value for value in values or () if not any(same(value, case) for case in cases)]
        if missed and step.default is None and not (tree and view.narrows(tree)):
            names = ", ".join(map(short_repr, missed))
            self._report(
                f"the switch has no case for {names}; add one, or a default", (*at, "switch")
            )
        if isinstance(step.switch, str) and re.fullmatch(
            r"(input|steps|item)\.[\w.]+", step.switch
        ):
            self._report("this is plain text; write it inside ${{ }}", (*at, "switch"))
        outputs, otherwise = [], view
        for n, (case, block) in enumerate(step.cases):
            is_foreign = shapes.clash({"type": kind_of(case)}, subject) and case is not None
            if is_foreign or (values and not any(same(case, value) for value in values)):
                hint = suggest(str(case), map(as_text, values or ()))
                self._report(f"case {short_repr(case)} can never match{hint}", (*at, "cases", n, 0))
            test, truth = _case_test(tree, case)
            inner, otherwise = view.assuming(test, truth), otherwise.assuming(test, not truth)
            outputs.append(self._block(block, (*at, "cases", n, 1), inner.inside())[0])
        if step.default is not None:
            outputs.append(self._block(step.default, (*at, "default"), otherwise.inside())[0])
        return shapes.either(outputs)


def _case_test(subject: nodes.Node | None, case: object) -> tuple[nodes.Node | None, bool]:
    """A condition, and the truth that it has when this case is chosen."""
    if subject is None or isinstance(case, bool):
        return subject, bool(case)
    return nodes.Compare(subject, [nodes.Operand("eq", nodes.Const(case))]), True
