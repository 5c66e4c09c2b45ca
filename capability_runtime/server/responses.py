"""JSON responses and event streams."""

import json
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from dataclasses import asdict
from typing import Any

from fastapi.responses import JSONResponse
from sse_starlette.sse import EventSourceResponse, SendTimeoutError
from starlette.types import Receive, Scope, Send

from capability_runtime import Event, RuntimeFrameworkError
from capability_runtime.log import log
from capability_runtime.services.ui.framing import MEDIA_TYPES, Framing, frames
from capability_runtime.specs.values import JsonObject

STALLED_S = 60.0


class Json(JSONResponse):
    """A response for JSON values and the runtime's records, which need no response model."""

    def render(self, content: Any) -> bytes:
        # ASCII, so that even a lone surrogate in an error's text can be sent.
        return json.dumps(content, separators=(",", ":"), default=_as_dict).encode()


def _as_dict(record: Any) -> JsonObject:
    return record.to_dict() if hasattr(record, "to_dict") else asdict(record)


class Stream(EventSourceResponse):
    """A stream that ends when the client leaves or stalls, or when the server stops."""

    def __init__(
        self, items: AsyncGenerator[Event | JsonObject], heartbeat_s: float, format: Framing = "sse"
    ) -> None:
        chunks = _until_error(frames(items, format, heartbeat_s))
        super().__init__(chunks, media_type=MEDIA_TYPES[format], ping=0, send_timeout=STALLED_S)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with suppress(SendTimeoutError):  # the client can reconnect with its last event id
            await super().__call__(scope, receive, send)


async def _until_error(chunks: AsyncGenerator[bytes]) -> AsyncGenerator[bytes]:
    """End the stream at an error. It is too late for a status, so a reconnection reports it."""
    try:
        async with aclosing(chunks):
            async for chunk in chunks:
                yield chunk
    except RuntimeFrameworkError as error:
        log("warning", "stream.cut", error=str(error))
