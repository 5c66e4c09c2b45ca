"""Converts an event's data to and from stored text. Large values become blobs, named by hash."""

import json
from collections.abc import Callable

import msgspec.json

from capability_runtime.errors import StoreError
from capability_runtime.protocol.events import EVENT_TYPES, Event, data_fields
from capability_runtime.specs.values import JsonObject, JsonValue, digest

BLOB_CHARS = 2048

_BLOB = "@"  # before a field's name, it marks the value as a blob's hash
# These fields repeat in every call of an agent or run, so even small values are worth sharing.
_REPEATED = {"specs": 0, "system": 256, "tools": 256}
_HAVE_REPEATS = ("run.pinned", "model.started")

_encode = msgspec.json.Encoder().encode


def decode(text: str) -> JsonValue:
    try:
        return msgspec.json.decode(text)
    except msgspec.DecodeError:  # msgspec refuses a lone surrogate, which JSON allows
        return json.loads(text)


def pack(event: Event, blobs: dict[str, str]) -> str:
    """Return an event's data without its default values, and add its blobs to `blobs`."""
    data: JsonObject = {}
    for name, default in data_fields(event.type):
        if (value := getattr(event, name)) is not default:
            data[name] = value
    text = _encode(data).decode()
    if len(text) <= BLOB_CHARS and event.type not in _HAVE_REPEATS:
        return text
    parts = []
    for name, value in data.items():
        body = _encode(value).decode()
        if len(body) > _REPEATED.get(name, BLOB_CHARS):
            blobs[hash := digest(body)] = body
            parts.append(f'"{_BLOB}{name}":"{hash}"')
        else:
            parts.append(f'"{name}":{body}')
    return "{" + ",".join(parts) + "}"


def unpack(
    run_id: str,
    seq: int,
    ts: float,
    type: str,
    path: str,
    text: str,
    blob: Callable[[str], JsonValue],
) -> Event:
    try:
        data = decode(text)
        for name in [name for name in data if name[0] == _BLOB] if _BLOB in text else ():
            data[name[1:]] = blob(data.pop(name))
        return EVENT_TYPES[type](path, **data, run_id=run_id, seq=seq, ts=ts)
    except (LookupError, TypeError, ValueError) as error:
        raise damaged(f"event {seq} of run {run_id} cannot be read ({error!r})") from None


def damaged(how: str) -> StoreError:
    return StoreError(f"the store is damaged: {how}; restore it from a backup, or delete that run")


def not_unicode(error: UnicodeEncodeError) -> StoreError:
    text = error.object[max(error.start - 40, 0) : error.start + 40]
    return StoreError(f"{text!a} is not valid Unicode, so no store can hold it")
