"""Asking a server, and turning its answers and faults into ours."""

from collections.abc import Awaitable, Callable
from typing import TypeAlias, TypeVar

import anyio
import httpx2
from mcp import Client, types
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError

from capability_runtime.errors import OutcomeUnknownError, ToolError
from capability_runtime.specs.content import IMAGE_TYPES, image_part, text_part
from capability_runtime.specs.values import JsonObject, JsonValue, as_text
from capability_runtime.tools.mcp.connection import Connection

T = TypeVar("T")
Connect: TypeAlias = Callable[[], Connection]

_IN_DOUBT = "the call may have taken effect, and was not sent again"
_NO_CONNECTION = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout)
_STUCK_AFTER = 2  # one slow call is no reason to lose a server's state


async def list_tools(connect: Connect) -> list[JsonObject]:
    async def all_pages(client: Client) -> list[types.Tool]:
        page = await client.list_tools()
        tools, seen = list(page.tools), set()
        while page.next_cursor and page.next_cursor not in seen:
            seen.add(page.next_cursor)
            page = await client.list_tools(cursor=page.next_cursor)
            tools += page.tools
        return tools

    by_name = {tool.name: tool for tool in await _ask(connect, all_pages, has_effect=False)}
    return [
        {"name": name, "description": tool.description or "", "input_schema": tool.input_schema}
        for name, tool in by_name.items()
    ]


async def call_tool(connect: Connect, name: str, arguments: JsonObject) -> JsonValue:
    result = await _ask(connect, lambda client: client.call_tool(name, arguments), has_effect=True)
    parts = [_part(block) for block in result.content]
    text = "\n".join(part["text"] for part in parts if "text" in part)
    if result.is_error:
        raise ToolError(text or as_text(result.structured_content or f"{name} failed"))
    if any("image_url" in part for part in parts):
        return parts
    return text if result.structured_content is None else result.structured_content


async def _ask(
    connect: Connect, request: Callable[[Client], Awaitable[T]], *, has_effect: bool
) -> T:
    try:
        return await _once(connect(), request, has_effect)
    except _Forgotten:
        return await _once(connect(), request, has_effect)


class _Forgotten(ToolError):
    """The server turned the request away unread, because it no longer knows the session."""


async def _once(
    connection: Connection, request: Callable[[Client], Awaitable[T]], has_effect: bool
) -> T:
    spec, link = connection.spec, connection.link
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
            raise _Forgotten(f"{server} has lost its session: {link.explain(error)}") from None
        except ConnectionClosedError as error:
            connection.retire()
            if _was_never_sent(error):
                raise ToolError(f"cannot connect to {server}: {link.explain(error)}") from None
            raise unanswered("went away", f": {link.explain(error)}") from None
        except Exception as error:  # whatever a stranger's server makes the SDK raise
            if _is_refusal(error):
                raise ToolError(f"{server} failed: {link.explain(error)}") from None
            raise unanswered("gave an unreadable answer", f": {link.explain(error)}") from None
    connection.unanswered = 0
    return answer


def _was_never_sent(error: ConnectionClosedError) -> bool:
    """A GET that cannot connect was resuming the answer to a request that had been sent."""
    cause = error.__cause__
    return isinstance(cause, _NO_CONNECTION) and cause.request.method == "POST"


def _is_refusal(error: Exception) -> bool:
    """Whether the server sent this error. The SDK uses the same class for what it cannot read."""
    return (
        isinstance(error, MCPError)
        and error.code != types.PARSE_ERROR
        and not error.message.startswith("SSE stream failed")
    )


def _part(block: types.ContentBlock) -> JsonObject:
    """What a model cannot take is named, so that it knows something was there."""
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
