"""JSON responses and event streams."""

import json
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing, suppress
from typing import Any

from fastapi import Response
from sse_starlette.sse import EventSourceResponse, SendTimeoutError
from starlette.types import Receive, Scope, Send

from capability_runtime import Event, RuntimeFrameworkError
from capability_runtime.log import log
from capability_runtime.services.ui.framing import MEDIA_TYPES, Framing, frames
from capability_runtime.specs.values import JsonObject

STALLED_S = 60.0


class Json(Response):
    """A response for values that are already JSON, and so need no response model."""

    media_type = "application/json"

    def __init__(
        self, content: Any, status_code: int = 200, headers: Mapping[str, str] | None = None
    ) -> None:
        # ASCII, so that even a lone surrogate in an error's text can be sent.
        super().__init__(json.dumps(content, separators=(",", ":")), status_code, headers)


class _Stream(EventSourceResponse):
    """A stream that ends when the client leaves or stalls, or when the server stops."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with suppress(SendTimeoutError):  # the client can reconnect with its last event id
            await super().__call__(scope, receive, send)


def stream(
    items: AsyncGenerator[Event | JsonObject], heartbeat_s: float, format: Framing = "sse"
) -> EventSourceResponse:
    chunks = _until_error(frames(items, format, heartbeat_s))
    return _Stream(chunks, media_type=MEDIA_TYPES[format], ping=0, send_timeout=STALLED_S)


async def _until_error(chunks: AsyncGenerator[bytes]) -> AsyncGenerator[bytes]:
    """End the stream at an error. It is too late for a status, so a reconnection reports it."""
    try:
        async with aclosing(chunks):
            async for chunk in chunks:
                yield chunk
    except RuntimeFrameworkError as error:
        log("warning", "stream.cut", error=str(error))
