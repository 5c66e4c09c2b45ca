"""JSON answers. Values are JSON already, so none passes through a model on its way out."""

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


class Json(Response):
    media_type = "application/json"

    def __init__(
        self, content: Any, status_code: int = 200, headers: Mapping[str, str] | None = None
    ) -> None:
        # ASCII, so that even a lone surrogate in an error's text can be sent.
        super().__init__(json.dumps(content, separators=(",", ":")), status_code, headers)


STALLED_S = 60.0


class _Stream(EventSourceResponse):
    """That class ends it when the client leaves or the server stops, the host's own too."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with suppress(SendTimeoutError):  # it can come back with the last id that it has read
            await super().__call__(scope, receive, send)


def stream(
    items: AsyncGenerator[Event | JsonObject], heartbeat_s: float, format: Framing = "sse"
) -> EventSourceResponse:
    chunks = _until_a_fault(frames(items, format, heartbeat_s))
    return _Stream(chunks, media_type=MEDIA_TYPES[format], ping=0, send_timeout=STALLED_S)


async def _until_a_fault(chunks: AsyncGenerator[bytes]) -> AsyncGenerator[bytes]:
    """It is too late for a status. The client finds the stream cut, and hears why if it returns."""
    try:
        async with aclosing(chunks):
            async for chunk in chunks:
                yield chunk
    except RuntimeFrameworkError as error:
        log("warning", "stream.cut", error=str(error))
