"""What a template refers to, read from its syntax trees without running anything."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

from jinja2 import nodes

from capability_runtime.errors import ExpressionError
from capability_runtime.specs.expressions import Expression, split
from capability_runtime.specs.sandbox import GUARD_FILTERS, GUARD_TESTS
from capability_runtime.specs.values import JsonValue, Location

Premise: TypeAlias = tuple[nodes.Node, bool]
"""A condition, and the value that it is known to have."""


@dataclass(frozen=True, slots=True)
class Reference:
    """A name and the fixed keys after it, such as `steps.sorted.category`."""

    keys: Location
    guarded: bool = False
    """Whether it is followed by `default` or `is defined`, and so may be undefined."""
    premises: tuple[Premise, ...] = ()
    """The conditions within its expression that must hold for it to be evaluated."""


def keys_of(node: nodes.Node) -> Location | None:
    """Return the path that `node` spells, if it is only a name and fixed keys."""
    match node:
        case nodes.Name(name=name):
            return (name,)
        case (
            nodes.Getattr(node=owner, attr=key)
            | nodes.Getitem(node=owner, arg=nodes.Const(value=str(key) | int(key)))
        ):
            start = keys_of(owner)
            return start and (*start, key)
    return None


def references(
    node: nodes.Node, guarded: bool = False, premises: tuple[Premise, ...] = ()
) -> Iterator[Reference]:
    if keys := keys_of(node):
        yield Reference(keys, guarded, premises)
        return
    match node:
        case nodes.CondExpr():
            yield from references(node.test, False, premises)
            yield from references(node.expr1, guarded, (*premises, (node.test, True)))
            if node.expr2:
                yield from references(node.expr2, guarded, (*premises, (node.test, False)))
        case nodes.And() | nodes.Or():
            yield from references(node.left, False, premises)
            reached = (node.left, isinstance(node, nodes.And))
            yield from references(node.right, guarded, (*premises, reached))
        case nodes.Filter() | nodes.Test() if node.name in (*GUARD_FILTERS, *GUARD_TESTS):
            for child in node.iter_child_nodes():
                if child is node.node:
                    yield from references(child, True, premises)
                elif node.node and keys_of(node.node):
                    # A fallback is used only when what it stands in for is undefined.
                    missing = nodes.Test(node.node, "defined", [], [], None, None)
                    yield from references(child, guarded, (*premises, (missing, False)))
                else:
                    yield from references(child, guarded, premises)
        case nodes.Getattr() | nodes.Getitem():
            for child in node.iter_child_nodes():
                yield from references(child, guarded and child is node.node, premises)
        case _:
            for child in node.iter_child_nodes():
                yield from references(child, False, premises)


def paths_in(template: JsonValue) -> Iterator[Location]:
    """Yield every path that a template refers to. Broken expressions are left to the check."""
    if isinstance(template, dict | list):
        for item in template.values() if isinstance(template, dict) else template:
            yield from paths_in(item)
    elif isinstance(template, str):
        try:
            for part in split(template):
                if isinstance(part, Expression):
                    yield from (reference.keys for reference in references(part.tree))
        except ExpressionError:
            return
