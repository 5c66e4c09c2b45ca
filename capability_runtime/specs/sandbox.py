"""Jinja's sandbox, restricted to JSON: a dot only looks up a key, and undefined is an error."""

import functools
import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

from jinja2 import StrictUndefined, TemplateSyntaxError, Undefined, nodes
from jinja2.environment import TemplateExpression
from jinja2.filters import make_attrgetter
from jinja2.parser import Parser
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.visitor import NodeTransformer

from capability_runtime.errors import ExpressionError, suggest
from capability_runtime.specs.credentials import is_credential_file
from capability_runtime.specs.limits import ITEM_SIZE, AllocationBudget, check_int_bits, size_of
from capability_runtime.specs.values import JsonObject, JsonValue, as_text, to_json

_TEXT_FILTERS = {"capitalize", "center", "e", "escape", "indent", "lower", "replace", "title"}
_TEXT_FILTERS |= {"trim", "truncate", "upper", "wordcount", "wordwrap"}

GUARD_FILTERS = ("default", "d")
GUARD_TESTS = ("defined", "undefined")

_budget: ContextVar[AllocationBudget] = ContextVar("allocation_budget")


class _Missing(StrictUndefined):
    """Stays undefined through lookups, so that `a.b.c | default(1)` works at any depth."""

    __slots__ = ()
    __repr__ = StrictUndefined._fail_with_undefined_error


class _Environment(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset({"+", "*", "**", "%"})

    def getitem(self, obj: Any, argument: Any) -> Any:
        if isinstance(obj, Undefined):
            return obj
        _require(argument)
        try:
            if isinstance(obj, tuple) and argument in ("grouper", "list"):  # from `groupby`
                return obj[argument == "list"]
            if isinstance(obj, dict | list | tuple | str):
                return obj[argument]
        except (LookupError, TypeError):
            pass
        return self.undefined(hint=missing_key(obj, argument))

    def getattr(self, obj: Any, attribute: str) -> Any:
        return self.getitem(obj, attribute)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        _require(left, right)
        budget = _budget.get()
        if operator == "%" and isinstance(left, str):
            budget.check(_format(left, right))
        elif operator == "**" and isinstance(left, int) and isinstance(right, int):
            check_int_bits((abs(left).bit_length() - 1) * right)
        elif operator == "*":
            for many, times in ((left, right), (right, left)):
                if isinstance(many, str | list | tuple) and isinstance(times, int):
                    budget.check((size_of(many) - 1) * times)
        return budget.count(super().call_binop(context, operator, left, right))


def missing_key(container: object, key: object) -> str:
    if isinstance(container, dict):
        return f"there is no '{key}'{suggest(str(key), map(str, container))}"
    if isinstance(container, list | tuple) and isinstance(key, int):
        return f"there is no item {key} in a list of {len(container)}"
    return f"there is no '{key}' in {as_text(to_json(container))[:40]!r}, which is not an object"


def _require(*values: object) -> None:
    for value in values:
        if isinstance(value, Undefined):
            value._fail_with_undefined_error()


def _amount(width: object) -> int:
    return len(width) if isinstance(width, str) else abs(width) if isinstance(width, int) else 0


def _format(format: object, *args: object, **kwargs: object) -> int:
    fields = re.findall(r"%(\([^()]*\))?([-#0-9 +.*]*)", str(format))
    widths = [width for _, flags in fields for width in re.findall(r"\d+|\*", flags)]
    named = sum(bool(name) for name, _ in fields)  # each may repeat the same value
    padding = sum(2**62 if width == "*" else int(width[:20]) for width in widths)
    return padding + (named and named * size_of((args, kwargs)))


def _replace(s: str, old: object, new: object, count: int | None = None) -> int:
    found = s.count(str(old))
    return len(str(new)) * (min(found, count) if isinstance(count, int) and count >= 0 else found)


def _wordwrap(
    s: str, width: int = 79, break_long_words: bool = True, wrapstring: str = "", *_: Any, **__: Any
) -> int:
    width = _amount(width) or 1
    copying = sum(len(word) ** 2 for word in s.split()) // width // 2000  # once for each line
    return (2 * len(s) // width + s.count("\n")) * (_amount(wrapstring) + ITEM_SIZE) + copying


def _length(items: Iterable[object]) -> int:
    return len(items) if isinstance(items, str | list | tuple | dict) else 0


_SIZE_ESTIMATORS: dict[str, Callable[..., int]] = {
    "batch": lambda value, linecount, fill_with=None: (
        0 if fill_with is None else ITEM_SIZE * _amount(linecount)
    ),
    "center": lambda value, width=80: _amount(width),
    "format": _format,
    "groupby": lambda value, attribute, default=None, *_, **__: _length(value) * size_of(default),
    "indent": lambda s, width=4, *_, **__: (len(s.splitlines()) + 1) * _amount(width),
    "join": lambda items, d="", attribute=None: _length(items) * _amount(d),
    "replace": _replace,
    "round": lambda value, precision=0, method="": _amount(precision) ** 2,
    "slice": lambda value, slices, fill_with=None: ITEM_SIZE * _amount(slices),
    "sum": lambda iterable, attribute=None, start=0: (
        _length(iterable) * size_of(iterable) // 5000 if isinstance(start, list | tuple) else 0
    ),
    "tojson": lambda value, indent=None: _amount(indent),
    "urlize": lambda value, *args, **kwargs: len(str(value).split()) * size_of((args, kwargs)),
    "wordwrap": _wordwrap,
}
"""For each filter, a function of its arguments that estimates how much it will allocate."""


def _strict(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a filter or test so that it refuses undefined arguments."""

    @functools.wraps(function)
    def strict(*args: Any, **kwargs: Any) -> Any:
        _require(*args, *kwargs.values())
        return function(*args, **kwargs)

    return strict


def _counted(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a filter so that it keeps to the budget, and returns a list in place of an iterator."""
    estimate = _SIZE_ESTIMATORS.get(name)
    place = 1 if hasattr(function, "jinja_pass_arg") else 0

    @functools.wraps(function)
    def counted(*args: Any, **kwargs: Any) -> Any:
        budget = _budget.get()
        if name in _TEXT_FILTERS:  # so that null is "null", where Jinja would give "None"
            args = (*args[:place], _string(args[place]), *args[place + 1 :])
        if estimate:
            with suppress(TypeError):  # the filter reports wrong arguments better
                budget.check(estimate(*args[place:], **kwargs))
        result = function(*args, **kwargs)
        if isinstance(result, Iterator):
            return list(map(budget.count, result))
        return budget.count(result)

    return counted


def _on_numbers(test: Any, value: object, *args: Any, **kwargs: Any) -> bool:
    """Apply a test to anything but text, on which Jinja would treat `%` as formatting."""
    if isinstance(value, str):
        raise TypeError("this test takes a number, not text")
    return bool(test(value, *args, **kwargs))


def _credential_file(path: object) -> bool:
    if not isinstance(path, str):
        raise TypeError("this test takes a path as text")
    return is_credential_file(path)


def _flatten(items: list[JsonValue], levels: int = -1) -> Iterator[JsonValue]:
    if not isinstance(items, list | tuple):
        raise TypeError("flatten takes a list")
    for item in items:
        if isinstance(item, list | tuple) and levels:
            yield from _flatten(list(item), levels - 1)
        else:
            yield item


def _join(items: list[JsonValue], d: str = "", attribute: str | None = None) -> str:
    if attribute is not None:
        items = list(map(make_attrgetter(_jinja, attribute), items))
    return d.join(map(_string, items))


def _string(value: object) -> str:
    return as_text(_as_json(value))


def _tojson(value: object, indent: int | None = None) -> str:
    if indent is None:
        return json.dumps(_as_json(value), ensure_ascii=False)
    pieces = json.JSONEncoder(ensure_ascii=False, indent=indent).iterencode(_as_json(value))
    return "".join(map(_budget.get().count, pieces))


def _as_json(value: object) -> JsonValue:
    """Return an expression's value as JSON. Raises if anything in it is undefined."""
    _require(value)
    if isinstance(value, dict):
        return {_string(key): _as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json(item) for item in value]
    return to_json(value)


def _make_environment() -> _Environment:
    jinja = _Environment(undefined=_Missing, optimized=False)
    jinja.globals.clear()
    for name in ("random", "attr"):
        del jinja.filters[name]
    jinja.filters |= {"flatten": _flatten, "join": _join, "string": _string, "tojson": _tojson}
    jinja.filters["pprint"] = lambda value: _tojson(value, 2)
    for name in jinja.filters.keys() - set(GUARD_FILTERS):
        jinja.filters[name] = _counted(name, jinja.filters[name])
    jinja.filters["_as_json"] = _as_json
    tests: dict[str, Any] = jinja.tests
    for name in ("odd", "even", "divisibleby"):
        tests[name] = functools.partial(_on_numbers, tests[name])
    tests |= {"null": tests["none"], "credential_file": _credential_file}
    for table in (jinja.filters, tests):
        for name in table.keys() - {*GUARD_FILTERS, *GUARD_TESTS}:
            table[name] = _strict(table[name])
    jinja.filters["_slice"] = lambda value, *ends: (
        value if isinstance(value, Undefined) else value[slice(*ends)]
    )
    return jinja


_jinja = _make_environment()


class _Parser(Parser):
    def parse_pow(self) -> nodes.Expr:
        """`a ** b ** c` is `a ** (b ** c)`, as it is everywhere but in Jinja."""
        base = self.parse_unary()
        if self.stream.skip_if("pow"):
            return nodes.Pow(base, self.parse_pow(), lineno=base.lineno)
        return base


class _Narrow(NodeTransformer):
    def visit_Name(self, node: nodes.Name) -> nodes.Node:
        return nodes.Const(None, lineno=node.lineno) if node.name == "null" else node

    def visit_Call(self, node: nodes.Call) -> nodes.Node:
        raise ExpressionError("nothing can be called here; use a filter, as in `text | upper`")

    def visit_Filter(self, node: nodes.Filter) -> nodes.Node:
        names = [node.name]
        if node.name == "map" and node.args and isinstance(node.args[0], nodes.Const):
            names.append(str(node.args[0].value))
        for name in names:
            if name not in _jinja.filters:
                known = (other for other in _jinja.filters if not other.startswith("_"))
                raise ExpressionError(f"unknown filter '{name}'{suggest(name, known)}")
        return self.generic_visit(node)

    def visit_Test(self, node: nodes.Test) -> nodes.Node:
        if node.name not in _jinja.tests:
            raise ExpressionError(f"unknown test '{node.name}'{suggest(node.name, _jinja.tests)}")
        return self.generic_visit(node)


class _Harden(NodeTransformer):
    """Closes the gaps where Jinja lets the undefined pass, or writes a value as Python would."""

    def visit_List(self, node: nodes.Expr) -> nodes.Node:
        return _filtered(self.generic_visit(node), "_as_json")

    visit_Dict = visit_List

    def visit_Compare(self, node: nodes.Compare) -> nodes.Node:
        sides: list[nodes.Compare | nodes.Operand] = [node, *node.ops]
        for side in sides:
            side.expr = _filtered(self.visit(side.expr), "_as_json")
        return node

    def visit_Getitem(self, node: nodes.Getitem) -> nodes.Node:
        if not isinstance(part := node.arg, nodes.Slice):
            return self.generic_visit(node)
        bounds = [
            self.visit(end or nodes.Const(None)) for end in (part.start, part.stop, part.step)
        ]
        return nodes.Filter(self.visit(node.node), "_slice", bounds, [], None, None)

    def visit_Concat(self, node: nodes.Concat) -> nodes.Node:
        return nodes.Concat([_filtered(self.visit(part), "string") for part in node.nodes])


def _filtered(node: nodes.Node, name: str) -> nodes.Filter:
    return nodes.Filter(node, name, [], [], None, None)


def parse(source: str) -> nodes.Expr:
    """Return the syntax tree of one expression. Raises `ExpressionError`."""
    if not source:
        raise ExpressionError("the expression is empty")
    try:
        parser = _Parser(_jinja, source, state="variable")
        tree = parser.parse_expression()
        if not parser.stream.eos:
            raise ExpressionError(f"unexpected '{parser.stream.current.value}'")
        narrowed: nodes.Expr = _Narrow().visit(tree)
    except TemplateSyntaxError as error:
        reason = (error.message or "").replace("'end of template'", "end of the expression")
        raise ExpressionError(reason) from None
    except (RecursionError, ValueError):
        raise ExpressionError("the expression is too long or too deeply nested") from None
    return narrowed


def compile_source(source: str) -> Callable[[JsonObject], JsonValue]:
    tree = _Harden().visit(parse(source))
    assignment = nodes.Assign(nodes.Name("result", "store"), tree, lineno=1)
    template = nodes.Template([assignment], lineno=1).set_lineno(1).set_environment(_jinja)
    expression = TemplateExpression(_jinja.from_string(template), undefined_to_none=False)  # type: ignore[arg-type]
    names = {name.name for name in assignment.find_all(nodes.Name) if name.ctx == "load"}

    def evaluate(scope: JsonObject) -> JsonValue:
        token = _budget.set(AllocationBudget([scope.get(name) for name in names]))
        try:
            return _as_json(expression(scope))
        finally:
            _budget.reset(token)

    return evaluate
