"""The client of a served runtime. It needs none of the server's libraries."""

from capability_runtime.server.client.runtime import RemoteRuntime

__all__ = ["RemoteRuntime"]
