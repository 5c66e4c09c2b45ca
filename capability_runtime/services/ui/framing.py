"""Events on the wire: as server-sent events or as JSON lines, for any web framework to send."""

import json
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Literal, TypeAlias

from capability_runtime.errors import ConfigError, InvalidInputError, Problem
from capability_runtime.protocol.events import EVENT_TYPES, Event, data_fields
from capability_runtime.services.ui.batches import batches
from capability_runtime.specs.values import JsonObject

Framing: TypeAlias = Literal["sse", "jsonl"]

MEDIA_TYPES = {"sse": "text/event-stream", "jsonl": "application/x-ndjson"}
END = ": end"
"""The comment that closes a whole SSE stream, and so tells it from one that was cut."""

_HEARTBEATS = {"sse": b": ping\n\n", "jsonl": b"\n"}
_CHUNK_CHARS = 65_536
# ASCII, since some readers also end a line at U+2028 or U+0085.
_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


async def frames(
    events: AsyncGenerator[Event | JsonObject], format: Framing = "sse", heartbeat_s: float = 15.0
) -> AsyncGenerator[bytes]:
    """Chunks to send as they are. A journalled event's `seq` is its SSE id."""
    if format not in MEDIA_TYPES or not heartbeat_s > 0:
        raise ConfigError("`format` is sse or jsonl, and `heartbeat_s` is more than 0")
    async with aclosing(batches(events, heartbeat_s)) as source:
        async for batch in source:
            chunk = ""
            for item in batch:
                if len(chunk) > _CHUNK_CHARS:
                    yield chunk.encode()
                    chunk = ""
                chunk += _frame(item, format)
            yield chunk.encode() or _HEARTBEATS[format]
    if format == "sse":
        yield f"{END}\n\n".encode()


def _frame(item: Event | JsonObject, format: Framing) -> str:
    seq, line = (item.seq, item.to_dict()) if isinstance(item, Event) else (None, item)
    if format == "jsonl":
        return _encode(line) + "\n"
    return f"id: {seq}\ndata: {_encode(line)}\n\n" if seq else f"data: {_encode(line)}\n\n"


def event_from_dict(wire: JsonObject) -> Event | None:
    """The reverse of `Event.to_dict`. A type or a field from a later release is passed over."""
    try:
        if not (kind := EVENT_TYPES.get(wire["type"])):
            return None
        data = wire["data"]
        known = {name: data[name] for name, _ in data_fields(kind.type) if name in data}
        return kind(wire["path"], **known, run_id=wire["run_id"], seq=wire["seq"], ts=wire["ts"])
    except (KeyError, TypeError) as error:
        raise InvalidInputError([Problem(f"this is not an event: {error!r}")]) from None
