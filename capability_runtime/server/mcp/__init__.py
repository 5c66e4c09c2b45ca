"""A runtime's public capabilities as MCP tools.

Each call is a stored run. A wait is answered only by a form that the client shows to its person,
or from outside MCP: nothing that the calling model writes is ever taken for an answer.
"""

from typing import TYPE_CHECKING, Any

from capability_runtime.extras import require_extra
from capability_runtime.runtime import Runtime

if TYPE_CHECKING:
    from mcp.server import Server

__all__ = ["mcp_server"]


def mcp_server(runtime: Runtime, *, owner: str | None = None) -> "Server[Any]":
    """Return an MCP server whose tools are the runtime's public capabilities.

    It is a server of the `mcp` SDK, so it works with any of that SDK's transports. Each tool call
    is a stored run that belongs to `owner`. Raises `ConfigError` if the `mcp` extra is not
    installed.
    """
    require_extra("mcp.server", "mcp")
    from capability_runtime.server.mcp.server import ToolServer

    return ToolServer(runtime, owner)
