"""Connects to an MCP server when a run first needs it. A runtime's runs share the connection."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from capability_runtime.errors import ToolError, suggest
from capability_runtime.execution.resources import Resource, Resources
from capability_runtime.extras import load_extra
from capability_runtime.registry.entries import Server
from capability_runtime.specs.mcp import McpServerSpec
from capability_runtime.specs.values import JsonObject, JsonValue

if TYPE_CHECKING:
    from capability_runtime.tools.mcp.connection import Connect, Connection

_TOOL_LISTS = ("approval", "idempotent", "read_only")


class Connections:
    """Implements `ToolServers`. Every failure is raised as a `ToolError`."""

    def __init__(self, resources: Resources, env_vars: Mapping[str, str]) -> None:
        self._resources, self._env_vars = resources, env_vars

    async def list_tools(self, server: Server) -> list[JsonObject]:
        """Return the `name`, `description` and `input_schema` of each of the server's tools."""
        connect = await self._connector(server)
        from capability_runtime.tools.mcp.connection import list_tools

        tools = await list_tools(connect)
        _check_names(server.spec, [tool["name"] for tool in tools])
        return tools

    async def call_tool(self, server: Server, name: str, arguments: JsonObject) -> JsonValue:
        """Return content parts if there is an image, else any structured content, else text."""
        connect = await self._connector(server)
        from capability_runtime.tools.mcp.connection import call_tool

        return await call_tool(connect, name, arguments)

    async def _connector(self, server: Server) -> Connect:
        pool = self._resources.get(_ConnectionPool)
        if not pool.current:
            await load_extra("capability_runtime.tools.mcp.connection", "mcp")
        return partial(pool.connect, server, self._env_vars)


class _ConnectionPool(Resource):
    def __init__(self) -> None:
        self.current: dict[tuple[str, Path], Connection] = {}
        self._open: dict[asyncio.Task[None], Connection] = {}

    def connect(self, server: Server, env_vars: Mapping[str, str]) -> Connection:
        from capability_runtime.tools.mcp.connection import Connection

        key = (server.spec.model_dump_json(exclude={*_TOOL_LISTS, "approver"}), server.folder)
        if key not in self.current or not self.current[key].is_usable:
            connection = self.current[key] = Connection(server.spec, server.folder, env_vars)
            self._open[connection.task] = connection
            connection.task.add_done_callback(self._open.pop)
        return self.current[key]

    async def aclose(self) -> None:
        for connection in self._open.values():
            connection.close()
        if self._open:
            await asyncio.wait(self._open)


def _check_names(spec: McpServerSpec, offered: list[str]) -> None:
    """Refuse unknown tool names. A typo in `approval` would let the intended tool run unasked."""
    for key in _TOOL_LISTS:
        rule = getattr(spec, key)
        for name in rule if isinstance(rule, list) else ():
            if name not in offered:
                raise ToolError(
                    f"the {key} of MCP server '{spec.id}' names '{name}', "
                    f"which is not one of its tools{suggest(name, offered)}"
                )
