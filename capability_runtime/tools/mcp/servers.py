"""One connection to each server, shared by all the runs of a runtime."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from capability_runtime.errors import ToolError, suggest
from capability_runtime.execution.resources import Resource
from capability_runtime.extras import load_extra
from capability_runtime.specs.mcp import McpServerSpec
from capability_runtime.specs.values import JsonObject, JsonValue

if TYPE_CHECKING:
    from capability_runtime.tools.mcp.connection import Connection

_TOOL_LISTS = ("approval", "idempotent", "read_only")


class McpServers(Resource):
    """`folder` is where a server's program runs. Every fault is raised as a `ToolError`."""

    def __init__(self) -> None:
        self._current: dict[tuple[str, Path], Connection] = {}
        self._owners: dict[asyncio.Task[None], Connection] = {}

    async def list_tools(
        self, spec: McpServerSpec, folder: Path, env_vars: Mapping[str, str]
    ) -> list[JsonObject]:
        """The `name`, `description` and `input_schema` of each."""
        await self._load()
        from capability_runtime.tools.mcp.requests import list_tools

        tools = await list_tools(lambda: self._connection(spec, folder, env_vars))
        _check_names(spec, [tool["name"] for tool in tools])
        return tools

    async def call_tool(
        self,
        spec: McpServerSpec,
        folder: Path,
        env_vars: Mapping[str, str],
        name: str,
        arguments: JsonObject,
    ) -> JsonValue:
        """Content parts if there is a picture, else the structured content, else text."""
        await self._load()
        from capability_runtime.tools.mcp.requests import call_tool

        return await call_tool(lambda: self._connection(spec, folder, env_vars), name, arguments)

    async def aclose(self) -> None:
        for connection in self._owners.values():
            connection.close()
        if self._owners:
            await asyncio.wait(self._owners)

    async def _load(self) -> None:
        if not self._current:
            await load_extra("capability_runtime.tools.mcp.requests", "mcp")

    def _connection(
        self, spec: McpServerSpec, folder: Path, env_vars: Mapping[str, str]
    ) -> Connection:
        from capability_runtime.tools.mcp.connection import Connection

        key = (spec.model_dump_json(exclude={*_TOOL_LISTS, "approver"}), folder)
        if key not in self._current or not self._current[key].is_usable:
            made = self._current[key] = Connection(spec, folder, env_vars)
            self._owners[made.owner] = made
            made.owner.add_done_callback(self._owners.pop)
        return self._current[key]


def _check_names(spec: McpServerSpec, offered: list[str]) -> None:
    """A slip in `approval` would otherwise let the tool that was meant run unasked."""
    for key in _TOOL_LISTS:
        rule = getattr(spec, key)
        for name in rule if isinstance(rule, list) else ():
            if name not in offered:
                raise ToolError(
                    f"the {key} of MCP server '{spec.id}' names '{name}', "
                    f"which is not one of its tools{suggest(name, offered)}"
                )
