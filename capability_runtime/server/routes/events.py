"""Routes that serve a run's events and snapshots."""

import asyncio
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Annotated, Any

from fastapi import APIRouter, Header, Query, Response

from capability_runtime import Event, RunHandle
from capability_runtime.protocol.events import LEVELS, Level
from capability_runtime.server import schemas
from capability_runtime.server.access import Access, Caller, RunId
from capability_runtime.server.responses import Json, stream
from capability_runtime.services.ui import MEDIA_TYPES, Snapshot, event_schema
from capability_runtime.services.ui.batches import batches
from capability_runtime.services.ui.framing import Framing
from capability_runtime.specs.values import JsonObject

router = APIRouter(tags=["events"])

TICK_S = 0.1


def _streamed(*formats: Framing) -> dict[str, Any]:
    content: JsonObject = {MEDIA_TYPES[format]: {} for format in formats}
    return {"response_class": Response, "responses": {200: {"content": content}}}


@router.get("/events/schema")
async def schema_of_events() -> JsonObject:
    return event_schema()


@router.get("/runs/{run_id}/events", **_streamed("sse", "jsonl"))
async def events(
    caller: Caller,
    run_id: RunId,
    after: Annotated[int, Query(ge=0, lt=2**31)] = 0,
    level: Level = "raw",
    format: Framing = "sse",
    follow: Annotated[bool, Query(description="False gives only what is stored now.")] = True,
    through_waits: Annotated[bool, Query(description="False ends it when the run parks.")] = True,
    last_event_id: Annotated[int | None, Header(ge=0, lt=2**31)] = None,
) -> Response:
    """Stream the run's events until it ends. `Last-Event-ID` overrides `after`."""
    after = after if last_event_id is None else last_event_id
    if not follow:
        stored = await caller.runtime.events(run_id, after=after, owner=caller.scope)
        return stream(
            caller.view.events(_at_level(stored, level)), caller.settings.heartbeat_s, format
        )
    run = await caller.runtime.attach(run_id, owner=caller.scope)
    followed = run.events(after, level, through_waits=through_waits)
    return stream(caller.view.events(followed), caller.settings.heartbeat_s, format)


@router.get("/runs/{run_id}/snapshot", response_model=schemas.Snapshot)
async def snapshot(caller: Caller, run_id: RunId) -> Json:
    current = await _load_snapshot(caller, run_id)
    return await asyncio.to_thread(lambda: Json(_redacted(caller, current.to_dict())))


@router.get("/runs/{run_id}/snapshots", **_streamed("sse"))
async def snapshots(caller: Caller, run_id: RunId) -> Response:
    """Stream a whole snapshot, followed by snapshots of only the nodes that have changed."""
    run = await caller.runtime.attach(run_id, owner=caller.scope)
    return stream(
        _changes(caller, run, await _load_snapshot(caller, run_id)), caller.settings.heartbeat_s
    )


async def _at_level(events: list[Event], level: Level) -> AsyncGenerator[Event]:
    for event in events:
        if event.level in LEVELS[level]:
            yield event


async def _load_snapshot(caller: Access, run_id: str) -> Snapshot:
    events = await caller.runtime.events(run_id, owner=caller.scope)
    return await asyncio.to_thread(Snapshot, map(caller.view.for_summary, events))


def _redacted(caller: Access, snapshot: JsonObject) -> JsonObject:
    return {**snapshot, "warnings": caller.view.warnings(snapshot["warnings"])}


async def _changes(
    caller: Access, run: RunHandle, snapshot: Snapshot
) -> AsyncGenerator[JsonObject]:
    yield _redacted(caller, await asyncio.to_thread(snapshot.changes))
    has_changed, sent_at = False, 0.0
    async with aclosing(batches(run.events(snapshot.seq, through_waits=True), TICK_S)) as source:
        async for batch in source:
            for event in batch:
                snapshot.apply(caller.view.for_summary(event))
                has_changed = True
            if has_changed and time.monotonic() - sent_at >= TICK_S:
                yield _redacted(caller, snapshot.changes())
                has_changed, sent_at = False, time.monotonic()
    if has_changed:
        yield _redacted(caller, snapshot.changes())
