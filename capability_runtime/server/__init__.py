"""Serves a runtime over HTTP, in a browser and as MCP tools, and connects to a served one.

A request only starts, watches or answers a stored run, so no run depends on a connection.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from capability_runtime.extras import require_extra

if TYPE_CHECKING:
    from capability_runtime.server.app import create_app
    from capability_runtime.server.client.runtime import RemoteRuntime
    from capability_runtime.server.mcp import mcp_server

__all__ = ["RemoteRuntime", "create_app", "mcp_server"]

# Each is imported on demand, since they need different optional libraries.
_MODULES = {"RemoteRuntime": "client.runtime", "create_app": "app", "mcp_server": "mcp"}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        if name == "create_app":
            for library in ("fastapi", "sse_starlette", "ag_ui"):
                require_extra(library, "server")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
