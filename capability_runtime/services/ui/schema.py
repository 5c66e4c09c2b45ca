"""The JSON Schema of an event, made from the event classes."""

from typing import get_type_hints

from pydantic import TypeAdapter

from capability_runtime.protocol.events import EVENT_TYPES, Event, Live, data_fields
from capability_runtime.specs.values import JsonObject


def event_schema() -> JsonObject:
    """Later releases may add types, and fields to a type's `data`."""
    envelope = {
        "v": {"const": Event.v},
        "run_id": {"type": "string"},
        "seq": {"type": ["integer", "null"], "minimum": 1},
        "ts": {"type": "number", "description": "Seconds since the epoch."},
        "type": {"type": "string"},
        "path": {"type": "string"},
        "data": {"type": "object"},
    }
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "capability_runtime event",
        "type": "object",
        "properties": envelope,
        "required": list(envelope),
        "oneOf": [_of_type(kind) for kind in EVENT_TYPES.values()],
    }


def _of_type(kind: type[Event]) -> JsonObject:
    hints = get_type_hints(kind)
    data = {name: TypeAdapter(hints[name]).json_schema() for name, _ in data_fields(kind.type)}
    return {
        "title": kind.__name__,
        "x-level": kind.level,
        "properties": {
            "type": {"const": kind.type},
            "seq": {"type": "null" if issubclass(kind, Live) else "integer"},
            "data": {"properties": data, "required": list(data)},
        },
    }
