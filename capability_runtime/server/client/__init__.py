"""A runtime that is somewhere else. It needs none of the server's libraries."""

from capability_runtime.server.client.runtime import RemoteRuntime

__all__ = ["RemoteRuntime"]
