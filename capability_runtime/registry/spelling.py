"""Where a schema wants text, what YAML took for a number keeps its spelling: `007`, `1.10`."""

from collections.abc import Mapping

from capability_runtime.registry.capability import Capability, Origin
from capability_runtime.registry.check.shapes import field_of, kinds
from capability_runtime.specs.capabilities import WorkflowSpec
from capability_runtime.specs.shorthand import expand_type
from capability_runtime.specs.steps import AskStep, LoopStep, Step, walk
from capability_runtime.specs.values import JsonObject, JsonValue, Location, as_text

_EXAMPLES = ("default", "const", "enum", "examples")


def spelt(
    value: JsonValue, schema: JsonObject, origin: Origin, at: Location, *, odd_only: bool = False
) -> JsonValue:
    """`value`, mended in place. With `odd_only`, one that is written as JSON would be stays."""
    if not schema or not origin.document or origin.document.is_json:
        return value
    if isinstance(value, list | dict):
        for key in range(len(value)) if isinstance(value, list) else value:
            field = field_of(schema, key) or {}
            value[key] = spelt(value[key], field, origin, (*at, key), odd_only=odd_only)
    elif isinstance(value, int | float) and (kinds(schema) or set()) - {"null"} == {"string"}:
        text = origin.document.spelling((*origin.at, *at))
        if text and not (odd_only and text == as_text(value)):
            return text
    return value


def spell_schemas(spec: object, origin: Origin) -> None:
    """Mends the defaults and choices in the types of a spec that was just read."""
    for key in ("input_schema", "output_schema"):
        _spell_type(getattr(spec, key, None), origin, (key,))
    for at, step in walk(spec.steps, ("steps",)) if isinstance(spec, WorkflowSpec) else ():
        if isinstance(step, AskStep):
            _spell_type(step.answer, origin, (*at, "answer"))


def _spell_type(type_: JsonValue, origin: Origin, at: Location) -> None:
    if isinstance(type_, list):
        for n, item in enumerate(type_):
            _spell_type(item, origin, (*at, n))
    elif isinstance(type_, dict):
        for key, item in type_.items():
            _spell_type(item, origin, (*at, key))
        if given := [key for key in _EXAMPLES if not isinstance(type_.get(key), str | None)]:
            one = expand_type({key: it for key, it in type_.items() if key not in _EXAMPLES}, [])
            for key in given:
                schema = one if key in ("default", "const") else {"type": "array", "items": one}
                type_[key] = spelt(type_[key], schema, origin, (*at, key))


def spell_steps(capability: Capability, callees: Mapping[str, Capability]) -> None:
    """Mends what a workflow hands on. A plain `5` in place of text is left for the check."""
    spec, origin = capability.spec, capability.origin
    if not isinstance(spec, WorkflowSpec):
        return
    if capability.output:
        spelt(spec.output, capability.output.json, origin, ("output",), odd_only=True)
    for at, step in walk(spec.steps, ("steps",)):
        if not isinstance(step, Step | LoopStep):
            continue
        if (callee := callees.get(step.call or "")) and callee.input:
            spelt(step.input, callee.input.json, origin, (*at, "input"), odd_only=True)
