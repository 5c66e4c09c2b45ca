"""Checks the expressions in a value, and works out the value's shape."""

from collections.abc import Callable, Iterator

from jinja2 import nodes

from capability_runtime.errors import ExpressionError, Problem, suggest
from capability_runtime.registry.capability import Origin
from capability_runtime.registry.check import shapes
from capability_runtime.registry.check.shapes import Shape
from capability_runtime.registry.check.view import STATUSES, View, statuses_named
from capability_runtime.specs.expressions import Expression, sole_expression, split
from capability_runtime.specs.references import Reference, keys_of, references
from capability_runtime.specs.schemas import Mismatch, Schema
from capability_runtime.specs.values import JsonValue, Location, kind_of, spell

_RESULT = shapes.object_of({"status": shapes.TEXT, "error": {}, "error_code": {}, "metadata": {}})
_ONLY_INSIDE = {
    "item": "a for_each that has no other item_name",
    "index": "a for_each or a repeat",
    "previous": "a repeat",
}
_FILTERS = {
    **dict.fromkeys(("length", "count", "int", "wordcount"), shapes.INTEGER),
    **dict.fromkeys(("join", "string", "tojson", "upper", "lower", "trim", "title"), shapes.TEXT),
    **dict.fromkeys(("list", "flatten", "sort", "map", "select", "selectattr"), shapes.LIST),
}


class _Unknown(Exception):
    """A reference to something that cannot exist."""


class Templates:
    """Checks one capability's values. `absent(id)` says why a step cannot be seen."""

    def __init__(self, origin: Origin, problems: list[Problem]) -> None:
        self._origin, self._problems = origin, problems
        self.absent: Callable[[str, View], str] = lambda id, view: f"unknown step '{id}'"

    def report(self, message: str, at: Location, *, key: bool = False, near: str = "") -> Problem:
        self._problems.append(self._origin.problem(message, at, key=key, near=near))
        return self._problems[-1]

    def shape(self, value: JsonValue, at: Location, view: View) -> Shape:
        if isinstance(value, dict):
            for key in (key for key in value if "${{" in key.replace("$${{", "")):
                self.report(
                    "a key is plain text; build the object in an expression", (*at, key), key=True
                )
            return shapes.object_of({k: self.shape(v, (*at, k), view) for k, v in value.items()})
        if isinstance(value, list):
            items = [self.shape(item, (*at, n), view) for n, item in enumerate(value)]
            return {"type": "array", "items": shapes.either(items), "written": items}
        if not isinstance(value, str):
            return {"type": kind_of(value)}
        try:
            parts = split(value)
        except ExpressionError as error:
            self.report(str(error), at, near="${{")
            return {}
        found = [self._expression(part, at, view) for part in parts if isinstance(part, Expression)]
        return found[0] if sole_expression(value) else shapes.TEXT

    def condition(self, value: JsonValue, at: Location, view: View) -> None:
        if shapes.clash(self.shape(value, at, view), shapes.BOOLEAN):
            whole = isinstance(value, str) and sole_expression(value)
            remedy = "compare it with something" if whole else "write all of it inside one ${{ }}"
            self.report(f"a condition must be true or false; {remedy}", at)

    def fit(self, value: JsonValue, given: Shape, wanted: Shape, at: Location, what: str) -> None:
        """Reports where `value`, whose shape is `given`, cannot fit a schema."""
        if isinstance(value, dict) and "properties" in wanted:
            for name in wanted.get("required", ()):
                if name not in value:
                    self.report(f"{what}: missing field '{name}'", at)
            for name, item in value.items():
                if (field := shapes.field_of(wanted, name)) is None:
                    hint = suggest(name, wanted["properties"])
                    self.report(f"{what}: unknown field '{name}'{hint}", (*at, name), key=True)
                else:
                    self.fit(item, given["properties"][name], field, (*at, name), f"{what}.{name}")
        elif (
            isinstance(value, list)
            and "${{" in repr(value)
            and not shapes.clash(shapes.LIST, wanted)
        ):
            for n, item in enumerate(value):
                self.fit(
                    item, given["written"][n], shapes.item_of(wanted), (*at, n), f"{what}[{n}]"
                )
        elif "${{" not in repr(value) and "$ref" not in repr(wanted):
            try:
                Schema(wanted, fill_defaults=False).accept(value)
            except Mismatch as mismatch:
                for fault in mismatch.faults:
                    self.report(f"{what}: {fault}", (*at, *fault.location))
        elif clash := shapes.clash(given, wanted):
            self.report(f"{what}: {clash}", at)
        elif "properties" in given and "properties" in wanted:
            # One expression gives the whole object, so it is one problem however many fields differ.
            if differences := list(_differences(given, wanted)):
                self.report(f"{what}: {'; '.join(differences)}", at)

    def _expression(self, expression: Expression, at: Location, view: View) -> Shape:
        try:
            tree = expression.tree
        except ExpressionError as error:
            self.report(f"bad expression {expression}: {error}", at, near=expression.source[:40])
            return {}
        for status in statuses_named(tree) - STATUSES:
            self.report(
                f"no step has the status {status!r}{suggest(str(status), STATUSES)}",
                at,
                near=str(status),
            )
        shape = _evident_shape(tree)
        for reference in references(tree):
            try:
                found = self._reference(reference, view)
            except _Unknown as unknown:
                self.report(str(unknown), at, near=spell(reference.keys))
            else:
                shape = found if keys_of(tree) else shape
        return shape

    def _reference(self, reference: Reference, view: View) -> Shape:
        name, *keys = reference.keys
        if name == "previous" or (
            name == "steps" and keys and str(keys[0]) in view.steps and view.may_lack(str(keys[0]))
        ):
            for condition, truth in reference.premises:
                view = view.assuming(condition, truth)
        if name not in view.names:
            if name in _ONLY_INSIDE:
                raise _Unknown(f"'{name}' exists only inside {_ONLY_INSIDE[str(name)]}")
            hint = f"; did you mean 'steps.{name}'?" if name in view.steps else ""
            raise _Unknown(f"unknown name '{name}'{hint or suggest(str(name), view.names)}")
        shape, seen = view.names[str(name)], [name]
        if name in ("steps", "results") and keys:
            seen.append(id := str(keys.pop(0)))
            if id not in view.steps:
                raise _Unknown(self.absent(id, view))
            shape = view.steps[id][1] if name == "steps" else _RESULT
            if name == "steps" and not reference.guarded and (why := view.may_lack(id)):
                remedy = "add `| default(…)`, or test that it `is defined`"
                raise _Unknown(f"step '{id}' may not have run, as {why}; {remedy}")
        elif name == "previous" and not reference.guarded and not view.has_previous():
            raise _Unknown("'previous' is undefined in the first round; add `| default(…)`")
        for key in keys:
            if (member := shapes.field_of(shape, key)) is None:
                if reference.guarded:
                    return {}
                kinds = " or ".join(sorted(shapes.kinds(shape) or ()))
                hint = suggest(str(key), shapes.field_names(shape)) or f"; its type is {kinds}"
                raise _Unknown(f"{spell(seen)} has no field '{key}'{hint}")
            shape = member
            seen.append(key)
        return shape


def _differences(given: Shape, wanted: Shape) -> Iterator[str]:
    for name in wanted.get("required", ()):
        if shapes.field_of(given, name) is None:
            yield f"missing field '{name}'"
    for name in given.get("required", ()):
        if (field := shapes.field_of(wanted, name)) is None:
            yield f"unknown field '{name}'"
        elif clash := shapes.clash(shapes.field_of(given, name) or {}, field):
            yield f"{name}: {clash}"


def _evident_shape(tree: nodes.Node) -> Shape:
    match tree:
        case nodes.Const():
            return {"type": kind_of(tree.value)}
        case nodes.Compare() | nodes.Test() | nodes.Not():
            return shapes.BOOLEAN
        case nodes.Concat():
            return shapes.TEXT
        case nodes.Filter():
            return _FILTERS.get(tree.name, {})
    return {}
