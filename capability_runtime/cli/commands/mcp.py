"""The command that offers a manifest to MCP clients."""


def mcp() -> None:
    """Offer a manifest's public capabilities as MCP tools."""
