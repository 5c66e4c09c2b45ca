"""A connection to one MCP server, the requests sent over it, and their results and errors."""

import asyncio
import contextvars
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TypeAlias, TypeVar

import anyio
import httpx2
from mcp import Client, types
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError

from capability_runtime.errors import OutcomeUnknownError, ToolError
from capability_runtime.specs.content import IMAGE_TYPES, image_part, text_part
from capability_runtime.specs.mcp import McpServerSpec
from capability_runtime.specs.values import JsonObject, JsonValue, as_text
from capability_runtime.tools.mcp.transports import HttpTransport, StdioTransport

T = TypeVar("T")
Connect: TypeAlias = Callable[[], "Connection"]

_IN_DOUBT = "the call may have taken effect, and was not sent again"
_NO_CONNECTION = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout)
_STUCK_AFTER = 2  # one slow call is no reason to lose a server's state
_CLOSE_GRACE_S = 2.0


class Connection:
    """A connection that opens in the background, and is shared by concurrent requests."""

    def __init__(self, spec: McpServerSpec, folder: Path, env_vars: Mapping[str, str]) -> None:
        self.spec = spec
        self.transport = (
            StdioTransport(spec, folder, env_vars)
            if spec.command
            else HttpTransport(spec, env_vars)
        )
        self.unanswered = 0
        """How many requests in a row have timed out."""
        self._client: Client | None = None
        self._failure = "the runtime is closing"
        self._users = 0
        self._is_retired = False
        self._connect_ended, self._closing = asyncio.Event(), asyncio.Event()
        self._scope = anyio.CancelScope()
        # The SDK's client must be entered and left in one task. That task has a fresh context,
        # because the connection outlives the run that happened to open it.
        self.task = asyncio.create_task(self._run_client(), context=contextvars.Context())

    @property
    def is_usable(self) -> bool:
        if self.transport.is_broken:
            self.retire()
        return not self._is_retired

    @asynccontextmanager
    async def client(self) -> AsyncIterator[Client]:
        """Wait for the connection, and keep it open during the block. Raises `ToolError`."""
        self._users += 1
        try:
            await self._connect_ended.wait()
            if self._client is None:
                raise ToolError(f"cannot connect to MCP server '{self.spec.id}': {self._failure}")
            self.transport.prepare()
            yield self._client
        finally:
            self._users -= 1
            if not self._users and (self._is_retired or self._client is None):
                self.close()

    def retire(self) -> None:
        """Take no more requests, and close once those in flight have ended."""
        self._is_retired = True
        if not self._users:
            self.close()

    def close(self) -> None:
        self._is_retired = True
        self._closing.set()
        grace_s = _CLOSE_GRACE_S if self._client else 0
        self._scope.deadline = min(self._scope.deadline, anyio.current_time() + grace_s)

    async def _run_client(self) -> None:
        try:
            with self._scope, anyio.move_on_after(self.spec.timeout_s) as connecting:
                client = Client(self.transport.open(), cache=None, validate_tool_results=False)
                async with client:
                    connecting.deadline = float("inf")
                    self._client = client
                    self._connect_ended.set()
                    await self._closing.wait()
            if connecting.cancelled_caught:
                late = f"it gave no answer within {self.spec.timeout_s:g} s (timeout_s)"
                self._failure = self.transport.explain(TimeoutError(late))
        except Exception as error:  # a server can make the SDK raise anything
            self._failure = self.transport.explain(error)
        finally:
            self._client, self._is_retired = None, True
            self._connect_ended.set()


async def list_tools(connect: Connect) -> list[JsonObject]:
    async def all_pages(client: Client) -> list[types.Tool]:
        page = await client.list_tools()
        tools, seen = list(page.tools), set()
        while page.next_cursor and page.next_cursor not in seen:
            seen.add(page.next_cursor)
            page = await client.list_tools(cursor=page.next_cursor)
            tools += page.tools
        return tools

    by_name = {tool.name: tool for tool in await _request(connect, all_pages, has_effect=False)}
    return [
        {"name": name, "description": tool.description or "", "input_schema": tool.input_schema}
        for name, tool in by_name.items()
    ]


async def call_tool(connect: Connect, name: str, arguments: JsonObject) -> JsonValue:
    result = await _request(
        connect, lambda client: client.call_tool(name, arguments), has_effect=True
    )
    parts = [_part(block) for block in result.content]
    text = "\n".join(part["text"] for part in parts if "text" in part)
    if result.is_error:
        raise ToolError(text or as_text(result.structured_content or f"{name} failed"))
    if any("image_url" in part for part in parts):
        return parts
    return text if result.structured_content is None else result.structured_content


async def _request(
    connect: Connect, request: Callable[[Client], Awaitable[T]], *, has_effect: bool
) -> T:
    try:
        return await _request_once(connect(), request, has_effect)
    except _SessionExpiredError:
        return await _request_once(connect(), request, has_effect)


class _SessionExpiredError(ToolError):
    """The server rejected the request unread, because it no longer knows the session."""


async def _request_once(
    connection: Connection, request: Callable[[Client], Awaitable[T]], has_effect: bool
) -> T:
    spec, transport = connection.spec, connection.transport
    server = f"MCP server '{spec.id}'"

    def unanswered(what: str, detail: str = "") -> ToolError:
        if has_effect:
            return OutcomeUnknownError(f"{server} {what} ({_IN_DOUBT}){detail}")
        return ToolError(f"{server} {what}{detail}")

    async with connection.client() as client:
        try:
            with anyio.fail_after(spec.timeout_s):
                answer = await request(client)
        except TimeoutError:
            connection.unanswered += 1
            if connection.unanswered >= _STUCK_AFTER:
                connection.retire()
            raise unanswered(f"gave no answer within its timeout_s of {spec.timeout_s:g}") from None
        except SessionNotFoundError as error:
            connection.retire()
            raise _SessionExpiredError(
                f"{server} has lost its session: {transport.explain(error)}"
            ) from None
        except ConnectionClosedError as error:
            connection.retire()
            if _was_never_sent(error):
                raise ToolError(f"cannot connect to {server}: {transport.explain(error)}") from None
            raise unanswered("went away", f": {transport.explain(error)}") from None
        except Exception as error:  # a server can make the SDK raise anything
            if _is_server_error(error):
                raise ToolError(f"{server} failed: {transport.explain(error)}") from None
            raise unanswered("gave an unreadable answer", f": {transport.explain(error)}") from None
    connection.unanswered = 0
    return answer


def _was_never_sent(error: ConnectionClosedError) -> bool:
    """A GET that cannot connect was resuming the answer to a request that had been sent."""
    cause = error.__cause__
    return isinstance(cause, _NO_CONNECTION) and cause.request.method == "POST"


def _is_server_error(error: Exception) -> bool:
    """Whether the server sent this error. The SDK uses the same class for what it cannot read."""
    return (
        isinstance(error, MCPError)
        and error.code != types.PARSE_ERROR
        and not error.message.startswith("SSE stream failed")
    )


def _part(block: types.ContentBlock) -> JsonObject:
    """Convert a content block. One that a model cannot take is replaced by a note that names it."""
    match block:
        case (
            types.TextContent(text=text)
            | types.EmbeddedResource(resource=types.TextResourceContents(text=text))
        ):
            return text_part(text)
        case (
            types.ImageContent(mime_type=kind, data=data)
            | types.EmbeddedResource(resource=types.BlobResourceContents(mime_type=kind, blob=data))
        ) if kind and kind in IMAGE_TYPES:
            return image_part(kind, data)
        case types.ResourceLink():
            return text_part(f"[{block.name}]({block.uri})")
        case types.EmbeddedResource():
            return text_part(f"[{block.resource.uri} is binary, and is not shown]")
        case _:
            return text_part(f"[{block.mime_type} content is not shown]")
