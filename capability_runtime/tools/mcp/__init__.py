"""The tools of MCP servers. The SDK is imported only when a server is first used."""

from capability_runtime.tools.mcp.servers import McpServers

__all__ = ["McpServers"]
