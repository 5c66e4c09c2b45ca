"""The life of one connection. The SDK's client must be entered and left in one task, its owner."""

import asyncio
import contextvars
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from pathlib import Path

import anyio
from mcp import Client

from capability_runtime.errors import ToolError
from capability_runtime.specs.mcp import McpServerSpec
from capability_runtime.tools.mcp.transports import HttpLink, StdioLink

_GOODBYE_S = 2.0


class Connection:
    def __init__(self, spec: McpServerSpec, folder: Path, env_vars: Mapping[str, str]) -> None:
        self.spec = spec
        self.link = StdioLink(spec, folder, env_vars) if spec.command else HttpLink(spec, env_vars)
        self.unanswered = 0
        """How many requests in a row have met their deadline."""
        self._client: Client | None = None
        self._failure = "the runtime is closing"
        self._users = 0
        self._is_retired = False
        self._settled, self._closing = asyncio.Event(), asyncio.Event()
        self._scope = anyio.CancelScope()
        # A fresh context, because the connection outlives the run that happened to open it.
        self.owner = asyncio.create_task(self._own(), context=contextvars.Context())

    @property
    def is_usable(self) -> bool:
        if self.link.is_broken:
            self.retire()
        return not self._is_retired

    @asynccontextmanager
    async def client(self) -> AsyncIterator[Client]:
        self._users += 1
        try:
            await self._settled.wait()
            if self._client is None:
                raise ToolError(f"cannot connect to MCP server '{self.spec.id}': {self._failure}")
            self.link.prepare()
            yield self._client
        finally:
            self._users -= 1
            if not self._users and (self._is_retired or self._client is None):
                self.close()

    def retire(self) -> None:
        """Takes no more requests, and closes once those in flight have ended."""
        self._is_retired = True
        if not self._users:
            self.close()

    def close(self) -> None:
        self._is_retired = True
        self._closing.set()
        grace_s = _GOODBYE_S if self._client else 0
        self._scope.deadline = min(self._scope.deadline, anyio.current_time() + grace_s)

    async def _own(self) -> None:
        try:
            with self._scope, anyio.move_on_after(self.spec.timeout_s) as connecting:
                client = Client(self.link.open(), cache=None, validate_tool_results=False)
                async with client:
                    connecting.deadline = float("inf")
                    self._client = client
                    self._settled.set()
                    await self._closing.wait()
            if connecting.cancelled_caught:
                late = f"it gave no answer within {self.spec.timeout_s:g} s (timeout_s)"
                self._failure = self.link.explain(TimeoutError(late))
        except Exception as error:  # whatever a stranger's server makes the SDK raise
            self._failure = self.link.explain(error)
        finally:
            self._client, self._is_retired = None, True
            self._settled.set()
