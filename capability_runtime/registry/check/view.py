"""What an expression can see at one place in a workflow, and what is sure to be so there."""

from collections import ChainMap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from jinja2 import nodes

from capability_runtime.errors import ExpressionError
from capability_runtime.registry.check.shapes import Shape
from capability_runtime.specs.expressions import sole_expression
from capability_runtime.specs.references import keys_of, references
from capability_runtime.specs.sandbox import GUARD_FILTERS
from capability_runtime.specs.steps import AnyStep
from capability_runtime.specs.values import JsonValue

STATUSES = frozenset({"success", "skipped", "failed"})
_OPPOSITES = {"ne": "eq", "lteq": "gt", "gteq": "lt", "notin": "in"}
_SUCCESS = frozenset({"success"})

Fact = tuple[str, str, frozenset[object]]
"""`("step", id, statuses)`, `("condition", its tree, truth)` or `("previous", "", {True})`."""


@dataclass(frozen=True)
class View:
    names: Mapping[str, Shape]
    steps: ChainMap[str, tuple[AnyStep, Shape]] = field(default_factory=ChainMap)
    facts: frozenset[Fact] = frozenset()

    def inside(self, **names: Shape) -> "View":
        """The view from within a nested block."""
        return View({**self.names, **names}, self.steps.new_child(), self.facts)

    def assuming(self, condition: nodes.Node | None, truth: bool) -> "View":
        """The view from a place that is reached only when `condition` has that truth."""
        if condition is None:
            return self
        facts = set(self.facts)
        queue = list(_implied(condition, truth))
        for fact in queue:
            if fact not in facts:
                facts.add(fact)
                kind, id, statuses = fact
                if kind == "step" and id in self.steps:
                    queue += _of_its_condition(self.steps[id][0], statuses)
        return replace(self, facts=frozenset(facts))

    def may_lack(self, id: str) -> str | None:
        """Why a step may have no output here, if it may."""
        step = self.steps[id][0]
        possible: set[object] = {"failed"} if step.on_error == "continue" else set()
        when = tree_of(step.when)
        if step.when is False or (when and not self._holds(when)):
            possible.add("skipped")
        for kind, subject, statuses in self.facts:
            if (kind, subject) == ("step", id):
                possible &= statuses
        if "skipped" in possible:
            return "it has a `when`"
        return "it has `on_error: continue`" if possible else None

    def narrows(self, subject: nodes.Node) -> bool:
        """Whether a condition on the way here has tested that value."""
        return any(kind == "condition" and repr(subject) in tree for kind, tree, _ in self.facts)

    def has_previous(self) -> bool:
        return any(kind == "previous" for kind, _, _ in self.facts)

    def _holds(self, condition: nodes.Node) -> bool:
        if _as_fact(condition, True) in self.facts:
            return True
        match condition:
            case nodes.And():
                return self._holds(condition.left) and self._holds(condition.right)
            case nodes.Or():
                return self._holds(condition.left) or self._holds(condition.right)
        return isinstance(condition, nodes.Const) and condition.value is True


def tree_of(value: JsonValue) -> nodes.Node | None:
    """The syntax tree of a value that is one sound expression."""
    try:
        expression = sole_expression(value)
        return expression.tree if expression else None
    except ExpressionError:
        return None


def _of_its_condition(step: AnyStep, statuses: frozenset[object]) -> Iterator[Fact]:
    """A step was skipped exactly when its condition was false."""
    possible = statuses if step.on_error == "continue" else statuses - {"failed"}
    if (when := tree_of(step.when)) and ("skipped" not in possible or possible == {"skipped"}):
        yield from _implied(when, "skipped" not in possible)


def _as_fact(condition: nodes.Node, truth: bool) -> Fact:
    """Opposite conditions, such as `n > 1` and `n <= 1`, give one fact with opposite truths."""
    match condition:
        case nodes.Not():
            return _as_fact(condition.node, not truth)
        case nodes.Compare(ops=[operand]) if operand.op in _OPPOSITES:
            opposite = nodes.Operand(_OPPOSITES[operand.op], operand.expr)
            return _as_fact(nodes.Compare(condition.expr, [opposite]), not truth)
    return "condition", repr(condition), frozenset({truth})


def _implied(condition: nodes.Node, truth: bool, *, is_part: bool = False) -> Iterator[Fact]:
    if not is_part:  # a fact for each link of a long chain would cost its length squared
        yield _as_fact(condition, truth)
    match condition:
        case nodes.Not():
            yield from _implied(condition.node, not truth)
        case nodes.And() | nodes.Or():
            left, right = (
                set(_implied(side, truth, is_part=type(side) is type(condition)))
                for side in (condition.left, condition.right)
            )
            yield from left | right if isinstance(condition, nodes.And) == truth else left & right
        case nodes.Test(name="defined" | "undefined"):
            if truth == (condition.name == "defined"):
                yield from _defined(condition.node)
            elif (keys := keys_of(condition.node)) and keys[0] == "steps" and len(keys) == 2:
                yield "step", str(keys[1]), STATUSES - _SUCCESS
        case nodes.Compare(
            expr=nodes.Const(value=str(id)),
            ops=[nodes.Operand(op=op, expr=nodes.Name(name="steps"))],
        ):
            yield "step", id, _SUCCESS if truth == (op == "in") else STATUSES - _SUCCESS
        case nodes.Compare(ops=[operand]) if statuses := _statuses(condition.expr, operand):
            id, named = statuses
            matched = truth == (operand.op in ("eq", "in"))
            yield "step", id, named if matched else STATUSES - named
        case _:
            yield from _benefit_of_doubt(condition)


def _defined(node: nodes.Node) -> Iterator[Fact]:
    match keys_of(node):
        case ("steps", str(id), *_):
            yield "step", id, _SUCCESS
        case ("previous", *_):
            yield "previous", "", frozenset({True})


def statuses_named(tree: nodes.Node) -> set[object]:
    """All that an expression compares any step's status with."""
    comparisons = (
        it for it in (tree, *tree.find_all(nodes.Compare)) if isinstance(it, nodes.Compare)
    )
    found = (
        _statuses(it.expr, it.ops[0])
        for it in comparisons
        if isinstance(it.ops[0].expr, nodes.Const | nodes.List)
    )
    return {status for _, named in filter(None, found) for status in named}


def _statuses(left: nodes.Node, operand: nodes.Operand) -> tuple[str, frozenset[object]] | None:
    """The step and the statuses in a comparison such as `results.a.status == 'success'`."""
    match keys_of(left), operand.op:
        case ("results", str(id), "status"), "eq" | "ne" | "in" | "notin":
            constants = [operand.expr, *operand.expr.find_all(nodes.Const)]
            return id, frozenset(c.value for c in constants if isinstance(c, nodes.Const))
    return None


def _benefit_of_doubt(condition: nodes.Node) -> Iterator[Fact]:
    """A test of a step's fate, or of the round, that is not understood is taken for a guard."""
    for fallback in (condition, *condition.find_all(nodes.Filter)):
        if isinstance(fallback, nodes.Filter) and fallback.name in GUARD_FILTERS and fallback.node:
            yield from _defined(fallback.node)
    for reference in references(condition):
        match reference.keys:
            case ("results", str(id), *_):
                yield "step", id, _SUCCESS
            case ("index",):
                yield "previous", "", frozenset({True})
