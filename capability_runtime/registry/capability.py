"""A capability: a spec with its code imported and its schemas expanded."""

import re
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from pydantic import PydanticUserError, TypeAdapter

from capability_runtime.errors import ConfigError, Problem
from capability_runtime.registry.functions import declared_spec
from capability_runtime.registry.importer import Importer
from capability_runtime.registry.signatures import PythonCode
from capability_runtime.specs import values
from capability_runtime.specs.capabilities import AgentSpec, CapabilitySpec, FunctionSpec
from capability_runtime.specs.schemas import Schema, python_schema
from capability_runtime.specs.shorthand import closed_object, expand_schema
from capability_runtime.specs.steps import walk
from capability_runtime.specs.values import BadValue, JsonObject, JsonValue, Location, clone

if TYPE_CHECKING:
    from capability_runtime.registry.document import Document

_SCHEMAS = ("input_schema", "output_schema")
COMMAND_OUTPUT = {"stdout": "string", "stderr": "string", "exit_code": "integer"}


@dataclass(frozen=True, slots=True)
class Origin:
    """Where a spec was written: a place in a manifest, or else in Python."""

    label: str
    document: "Document | None" = None
    at: Location = ()

    def problem(self, message: str, at: Location, *, key: bool = False, near: str = "") -> Problem:
        if self.document:
            return self.document.problem(message, (*self.at, *at), key=key, near=near)
        return Problem(
            f"{self.label}{', at ' + values.format_location(at) if at else ''}: {message}"
        )


class Capability:
    """A spec that is ready to run.

    Code or a schema that cannot be resolved is left as `None` and reported in `problems`, so that
    the check can find the other problems too.
    """

    def __init__(
        self,
        spec: CapabilitySpec,
        importer: Importer,
        *,
        id: str | None = None,
        folder: Path | None = None,
        origin: Origin | None = None,
    ) -> None:
        self.id = id or spec.id
        self.spec, self.kind = spec, spec.kind
        self.folder = folder
        self.origin = origin or Origin(f"{spec.kind} '{self.id}'")
        self.problems: list[Problem] = []
        self.code = self._find_code(importer)
        is_once = isinstance(self.spec, FunctionSpec) and not self.spec.is_repeatable
        self.effect: Literal["once", "idempotent"] = "once" if is_once else "idempotent"
        """Whether it is safe to repeat, where it is an effect."""
        self.is_read_only = isinstance(self.spec, FunctionSpec) and self.spec.read_only
        self.description = self.spec.description or (self.code and self.code.description) or ""
        self.input = self._schema("input_schema", self.code.input_schema if self.code else None)
        self.output = self._schema("output_schema", self.code.output_schema if self.code else None)
        if isinstance(spec, FunctionSpec) and spec.command and not self.output:
            self.output = Schema(expand_schema(COMMAND_OUTPUT, []))

    def _find_code(self, importer: Importer) -> PythonCode | None:
        spec = self.spec
        if not isinstance(spec, FunctionSpec) or spec.run is None:
            return None
        try:
            if not isinstance(spec.run, str):
                return PythonCode(spec.run)
            self.folder = self.folder or Path.cwd()
            code = importer.find(spec.run, self.folder)
            if declared := declared_spec(code):  # the decorator's options are the defaults
                inherited = declared.model_fields_set - spec.model_fields_set
                self.spec = spec.model_copy(update={key: vars(declared)[key] for key in inherited})
            return PythonCode(code)
        except ConfigError as error:
            self.problems.append(self.origin.problem(str(error), ("run",)))
            return None

    def _schema(self, key: str, implied: JsonObject | None) -> Schema | None:
        written = getattr(self.spec, key)
        if written is None:
            return Schema(implied, fill_defaults=False, is_python=True) if implied else None
        faults: list[BadValue] = []
        model = written if isinstance(written, type) else None
        try:
            if model:
                json = python_schema(TypeAdapter(model), "validation")
            else:
                json = expand_schema(written, faults)
        except PydanticUserError as error:
            json, faults = {}, [BadValue(error.message.splitlines()[0])]
        needs_fields = key == "input_schema" or isinstance(self.spec, AgentSpec)
        if not faults and needs_fields and json.get("type") != "object":
            faults.append(BadValue(f"this {key} must map field names to types"))
        self.problems += [self.origin.problem(f.message, (key, *f.location)) for f in faults]
        return None if faults else Schema(json, model, is_python=bool(model))

    @cached_property
    def identity(self) -> str:
        """The callee's part of a call's hash. A change to it makes finished calls run again."""
        body = None
        if isinstance(self.spec, FunctionSpec):
            body = self.spec.run if isinstance(self.spec.run, str) else self.spec.command
        return values.canonical([self.id, self.spec.version, body])

    @cached_property
    def pinned(self) -> JsonObject:
        """The spec as a journal stores it. Python code and classes are stored only by name."""
        spec = self.spec.model_dump(exclude_defaults=True, exclude={"run"})
        if isinstance(self.spec, FunctionSpec) and isinstance(self.spec.run, str):
            spec["run"] = self.spec.run
        classes = [key for key in _SCHEMAS if isinstance(getattr(self.spec, key), type)]
        spec |= {key: getattr(self.spec, key).__name__ for key in classes}
        if self.description:
            spec["description"] = self.description
        folder = str(self.folder) if self.folder else None
        return {
            "kind": self.spec.kind,
            "spec": values.to_json(spec),
            "folder": folder,
            "classes": classes,
        }

    @cached_property
    def tool_name(self) -> str:
        """The name that a model uses. Endpoints allow up to 64 letters, digits, `_` and `-`."""
        name = self.id.removeprefix("builtin.").replace(".", "__", 1)
        safe = re.sub(r"[^A-Za-z0-9_-]", "_", name)
        return (
            name if safe == name and len(name) <= 64 else f"{safe[:55]}_{values.digest(name)[:8]}"
        )

    @cached_property
    def tool(self) -> JsonObject:
        """The tool definition that is sent to a model."""
        parameters = self.input.json if self.input else self._implied_input()
        parameters = {key: value for key, value in parameters.items() if key != "title"}
        function = {"name": self.tool_name, "description": self.description}
        return {"type": "function", "function": {**function, "parameters": parameters}}

    def _implied_input(self) -> JsonObject:
        """Return a schema of the input fields that the templates use, for a spec with none."""
        from capability_runtime.specs.references import paths_in

        spec = self.spec
        templates: JsonValue
        if isinstance(spec, AgentSpec):
            if spec.prompt is None:
                return closed_object({"message": {"type": "string"}})
            templates = [spec.instructions, spec.prompt, spec.attachments]
        elif isinstance(spec, FunctionSpec):
            templates = spec.command
        else:
            templates = [spec.output, *(step.templates() for _, step in walk(spec.steps))]
        fields = (keys[1] for keys in paths_in(templates) if keys[0] == "input" and keys[1:])
        return {"type": "object", "properties": {str(name): {} for name in fields}}


@dataclass(frozen=True, slots=True)
class CapabilityDescriptor:
    """A description of a registered capability. Its fields mean the same as its spec's."""

    id: str
    kind: str
    name: str
    description: str
    version: str | None
    tags: list[str]
    metadata: JsonObject
    visibility: str
    approval: bool | str
    idempotent: bool
    input_schema: JsonObject | None
    """The JSON Schema of the input, or `None` if any input is allowed."""
    output_schema: JsonObject | None
    """The JSON Schema of the output, or `None` if any output is allowed."""
    dependencies: list[str]
    """The ids that it is known to call."""
    read_only: bool = False
    approver: str = "operator"

    def to_dict(self) -> JsonObject:
        """Return the fields as a JSON object."""
        return asdict(self)


def describe(capability: Capability) -> CapabilityDescriptor:
    spec = capability.spec
    return CapabilityDescriptor(
        id=capability.id,
        kind=spec.kind,
        name=spec.name or capability.id,
        description=capability.description,
        version=spec.version,
        tags=list(spec.tags),
        metadata=clone(spec.metadata),
        visibility=spec.visibility,
        approval=spec.approval,
        idempotent=isinstance(spec, FunctionSpec) and spec.is_repeatable,
        read_only=capability.is_read_only,
        approver=spec.approver,
        input_schema=clone(capability.input.json) if capability.input else None,
        output_schema=clone(capability.output.json) if capability.output else None,
        dependencies=spec.dependencies(),
    )


def matching(
    known: Iterable[CapabilityDescriptor],
    kind: str | None,
    tags: Iterable[str],
    visibility: str | None,
) -> list[CapabilityDescriptor]:
    wanted = {tags} if isinstance(tags, str) else set(tags)
    return [
        descriptor
        for descriptor in known
        if kind in (None, descriptor.kind)
        and visibility in (None, descriptor.visibility)
        and wanted <= {*descriptor.tags}
    ]
