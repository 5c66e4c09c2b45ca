"""Connects a runtime's MCP servers when a run first needs one."""

from collections.abc import Mapping

from capability_runtime.execution.resources import Resources
from capability_runtime.registry.servers import Server
from capability_runtime.specs.values import JsonObject, JsonValue


class Connections:
    """Implements `ToolServers`."""

    def __init__(self, resources: Resources, env_vars: Mapping[str, str]) -> None:
        self._resources, self._env_vars = resources, env_vars

    async def list_tools(self, server: Server) -> list[JsonObject]:
        from capability_runtime.tools.mcp import McpServers

        servers = self._resources.get(McpServers)
        return await servers.list_tools(server.spec, server.folder, self._env_vars)

    async def call_tool(self, server: Server, name: str, arguments: JsonObject) -> JsonValue:
        from capability_runtime.tools.mcp import McpServers

        servers = self._resources.get(McpServers)
        return await servers.call_tool(server.spec, server.folder, self._env_vars, name, arguments)
