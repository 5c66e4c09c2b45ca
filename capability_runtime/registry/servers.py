"""MCP servers, whose tools are not known until a run asks for them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import jsonschema_rs

from capability_runtime.registry.capability import Capability, Origin
from capability_runtime.registry.importer import Importer
from capability_runtime.specs.capabilities import FunctionSpec
from capability_runtime.specs.mcp import McpServerSpec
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
