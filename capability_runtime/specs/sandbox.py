"""Jinja's sandbox, narrowed to JSON: a dot only looks up a key, and nothing undefined slips by."""

import functools
import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from jinja2 import StrictUndefined, TemplateSyntaxError, Undefined, nodes
from jinja2.environment import TemplateExpression
from jinja2.filters import make_attrgetter
from jinja2.parser import Parser
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.visitor import NodeTransformer

from capability_runtime.errors import ExpressionError, suggest
from capability_runtime.specs import allowance
from capability_runtime.specs.credential_files import is_credential_file
from capability_runtime.specs.values import JsonObject, JsonValue, as_text, to_json

_TEXT_FILTERS = {"capitalize", "center", "e", "escape", "indent", "lower", "replace", "title"}
_TEXT_FILTERS |= {"trim", "truncate", "upper", "wordcount", "wordwrap"}

GUARD_FILTERS = ("default", "d")
GUARD_TESTS = ("defined", "undefined")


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
        room = allowance.current.get()
        if operator == "%" and isinstance(left, str):
            room.expect(allowance.formatting(left, right))
        elif operator == "**" and isinstance(left, int) and isinstance(right, int):
            allowance.expect_bits((abs(left).bit_length() - 1) * right)
        elif operator == "*":
            for many, times in ((left, right), (right, left)):
                if isinstance(many, str | list | tuple) and isinstance(times, int):
                    room.expect((allowance.size(many) - 1) * times)
        return room.count(super().call_binop(context, operator, left, right))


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


def _strict(function: Callable[..., Any]) -> Callable[..., Any]:
    """A filter or test that refuses what is undefined."""

    @functools.wraps(function)
    def strict(*args: Any, **kwargs: Any) -> Any:
        _require(*args, *kwargs.values())
        return function(*args, **kwargs)

    return strict


def _counted(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """A filter that keeps to the allowance, and gives a list in place of an iterator."""
    forecast = allowance.FORECASTS.get(name)
    place = 1 if hasattr(function, "jinja_pass_arg") else 0

    @functools.wraps(function)
    def counted(*args: Any, **kwargs: Any) -> Any:
        room = allowance.current.get()
        if forecast:
            with suppress(TypeError):  # wrong arguments, which the filter words better
                room.expect(forecast(*args[place:], **kwargs))
        result = function(*args, **kwargs)
        return list(map(room.count, result)) if isinstance(result, Iterator) else room.count(result)

    return counted


def _on_numbers(test: Any) -> Callable[..., bool]:
    """Jinja would take the `%` in these for a format."""

    def on_numbers(value: object, *args: Any, **kwargs: Any) -> bool:
        if isinstance(value, str):
            raise TypeError("this test takes a number, not text")
        return bool(test(value, *args, **kwargs))

    return on_numbers


def _on_text(function: Callable[..., Any]) -> Callable[..., Any]:
    """Jinja would take null for the text "None"."""
    place = 1 if hasattr(function, "jinja_pass_arg") else 0

    @functools.wraps(function)
    def on_text(*args: Any, **kwargs: Any) -> Any:
        return function(*args[:place], _string(args[place]), *args[place + 1 :], **kwargs)

    return on_text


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
    return as_text(settle(value))


def _tojson(value: object, indent: int | None = None) -> str:
    if indent is None:
        return json.dumps(settle(value), ensure_ascii=False)
    pieces = json.JSONEncoder(ensure_ascii=False, indent=indent).iterencode(settle(value))
    return "".join(map(allowance.current.get().count, pieces))


def settle(value: object) -> JsonValue:
    """An expression's value as JSON. Raises if anything in it is undefined."""
    _require(value)
    if isinstance(value, dict):
        return {_string(key): settle(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [settle(item) for item in value]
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
    jinja.filters["_settle"] = settle
    for name in _TEXT_FILTERS:
        jinja.filters[name] = _on_text(jinja.filters[name])
    for name in ("odd", "even", "divisibleby"):
        jinja.tests[name] = _on_numbers(jinja.tests[name])
    jinja.tests["null"] = jinja.tests["none"]
    jinja.tests["credential_file"] = _credential_file
    tables: tuple[dict[str, Any], ...] = (jinja.filters, jinja.tests)
    for table in tables:
        for name in table.keys() - {*GUARD_FILTERS, *GUARD_TESTS}:
            table[name] = _strict(table[name])
    jinja.filters["_slice"] = lambda it, *ends: (
        it if isinstance(it, Undefined) else it[slice(*ends)]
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
        mapped = [
            it.value for it in node.args[:1] if node.name == "map" and isinstance(it, nodes.Const)
        ]
        for name in map(str, (node.name, *mapped)):
            if name not in _jinja.filters:
                known = (it for it in _jinja.filters if not it.startswith("_"))
                raise ExpressionError(f"unknown filter '{name}'{suggest(name, known)}")
        return self.generic_visit(node)

    def visit_Test(self, node: nodes.Test) -> nodes.Node:
        if node.name not in _jinja.tests:
            raise ExpressionError(f"unknown test '{node.name}'{suggest(node.name, _jinja.tests)}")
        return self.generic_visit(node)


class _Harden(NodeTransformer):
    """Closes the gaps where Jinja lets the undefined pass, or writes a value as Python would."""

    def visit_List(self, node: nodes.Expr) -> nodes.Node:
        return _filtered(self.generic_visit(node), "_settle")

    visit_Dict = visit_List

    def visit_Compare(self, node: nodes.Compare) -> nodes.Node:
        left = _filtered(self.visit(node.expr), "_settle")
        rights = (
            nodes.Operand(it.op, _filtered(self.visit(it.expr), "_settle")) for it in node.ops
        )
        return nodes.Compare(left, list(rights))

    def visit_Getitem(self, node: nodes.Getitem) -> nodes.Node:
        if not isinstance(part := node.arg, nodes.Slice):
            return self.generic_visit(node)
        bounds = [
            self.visit(it) if it else nodes.Const(None) for it in (part.start, part.stop, part.step)
        ]
        return nodes.Filter(self.visit(node.node), "_slice", bounds, [], None, None)

    def visit_Concat(self, node: nodes.Concat) -> nodes.Node:
        return nodes.Concat([_filtered(self.visit(part), "string") for part in node.nodes])


def _filtered(node: nodes.Node, name: str) -> nodes.Filter:
    return nodes.Filter(node, name, [], [], None, None)


def parse(source: str) -> nodes.Expr:
    """The syntax tree of one expression. Raises `ExpressionError`."""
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
        token = allowance.current.set(allowance.Allowance([scope.get(name) for name in names]))
        try:
            return settle(expression(scope))
        finally:
            allowance.current.reset(token)

    return evaluate
