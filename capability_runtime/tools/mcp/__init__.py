"""The MCP client. Its modules import the SDK, so they are loaded when a server is first used."""
