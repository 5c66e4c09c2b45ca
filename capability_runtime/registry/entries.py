"""The capabilities, models and MCP servers of a registry. Each kind has its own ids."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import jsonschema_rs

from capability_runtime.registry.capability import Capability, Origin
from capability_runtime.registry.importer import Importer
from capability_runtime.specs.capabilities import CapabilitySpec, FunctionSpec
from capability_runtime.specs.mcp import McpServerSpec
from capability_runtime.specs.models import ModelSpec
from capability_runtime.specs.schemas import Schema
from capability_runtime.specs.shorthand import validator
from capability_runtime.specs.values import JsonObject, JsonValue


class ToolServers(Protocol):
    """The connections to MCP servers. Both methods raise `RunError`."""

    async def list_tools(self, server: "Server") -> list[JsonObject]: ...

    async def call_tool(self, server: "Server", name: str, arguments: JsonObject) -> JsonValue: ...


@dataclass(frozen=True, slots=True)
class Server:
    spec: McpServerSpec
    folder: Path
    origin: Origin = Origin("MCP server")  # noqa: RUF009 (frozen)

    def capability(self, tool: JsonObject, servers: ToolServers) -> Capability:
        """Make one tool of the server's listing into a function capability."""
        name = tool["name"]

        async def call(**arguments: Any) -> Any:
            return await servers.call_tool(self, name, arguments)

        spec = FunctionSpec(
            id="tool",
            run=call,
            description=tool.get("description"),
            approval=self.spec.setting_for(name, "approval"),
            idempotent=self.spec.setting_for(name, "idempotent"),
            read_only=self.spec.setting_for(name, "read_only"),
            approver=self.spec.approver,
        )
        capability = Capability(spec, Importer({}), id=f"{self.spec.id}.{name}")
        capability.input = _schema(tool.get("input_schema")) or capability.input
        return capability


def _schema(written: JsonValue) -> Schema | None:
    """Return a tool's schema, or `None` if it is unusable. The server fills in defaults."""
    if not isinstance(written, dict):
        return None
    try:
        validator(written)
    except (ValueError, jsonschema_rs.ReferencingError):
        return None
    return Schema({"type": "object", **written}, fill_defaults=False)


@dataclass(frozen=True, slots=True)
class Model:
    spec: ModelSpec
    origin: Origin


class SkillIndex(Protocol):
    """What the registry needs of the skills service."""

    def add_folder(self, path: Path) -> None: ...

    def trying(self, folders: Iterable[Path]) -> AbstractContextManager[None]:
        """Include these folders too, until the context ends."""

    def known_names(self) -> set[str]: ...

    def shared_names(self) -> set[str]:
        """Return the names that every owner may see. A message may suggest only these."""


AnySpec: TypeAlias = CapabilitySpec | ModelSpec | McpServerSpec
Entry: TypeAlias = Capability | Model | Server


def make_entry(
    spec: AnySpec, importer: Importer, folder: Path | None = None, origin: Origin | None = None
) -> Entry:
    if isinstance(spec, ModelSpec):
        return Model(spec, origin or Origin(f"model '{spec.id}'"))
    if isinstance(spec, McpServerSpec):
        return Server(spec, folder or Path.cwd(), origin or Origin(f"MCP server '{spec.id}'"))
    return Capability(spec, importer, folder=folder, origin=origin)


@dataclass(frozen=True)
class Entries:
    capabilities: dict[str, Capability] = field(default_factory=dict)
    models: dict[str, Model] = field(default_factory=dict)
    servers: dict[str, Server] = field(default_factory=dict)

    def __iter__(self) -> Iterator[Entry]:
        yield from self.capabilities.values()
        yield from self.models.values()
        yield from self.servers.values()

    def __contains__(self, entry: Entry) -> bool:
        return entry.spec.id in self._table(entry)

    def __or__(self, other: "Entries") -> "Entries":
        capabilities = self.capabilities | other.capabilities
        return Entries(capabilities, self.models | other.models, self.servers | other.servers)

    def add(self, entry: Entry) -> None:
        self._table(entry)[entry.spec.id] = entry

    def model_specs(self) -> dict[str, ModelSpec]:
        return {id: model.spec for id, model in self.models.items()}

    def _table(self, entry: Entry) -> dict[str, Any]:
        if isinstance(entry, Capability):
            return self.capabilities
        return self.models if isinstance(entry, Model) else self.servers
