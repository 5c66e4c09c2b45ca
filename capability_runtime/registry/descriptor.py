"""What a host, or a person at the command line, can learn about a capability."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass

from capability_runtime.registry.capability import Capability
from capability_runtime.specs.capabilities import FunctionSpec
from capability_runtime.specs.values import JsonObject, clone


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
        read_only=isinstance(spec, FunctionSpec) and spec.read_only,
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
