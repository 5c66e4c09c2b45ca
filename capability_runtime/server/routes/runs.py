"""Starting runs, acting on them, and asking how they stand."""

import asyncio
from dataclasses import replace
from pathlib import Path
from typing import Annotated
from urllib.parse import quote

from fastapi import APIRouter, Query, Response

from capability_runtime import CapabilityResult, CapabilityStatus, NotFoundError, RunHandle, Wait
from capability_runtime.journal import RunInfo
from capability_runtime.journal.recording import lines_of, text_of
from capability_runtime.server.access import Access, Caller
from capability_runtime.server.models import (
    Accepted,
    Answer,
    Fork,
    NewRun,
    Pruning,
    Result,
    Resumption,
)
from capability_runtime.server.responses import Json
from capability_runtime.services.ui import MEDIA_TYPES

router = APIRouter(tags=["runs"])

_LINES = MEDIA_TYPES["jsonl"]
Report = Annotated[bool, Query(description="Whether to build `node_report`.")]


@router.post("/runs", status_code=202, response_model=Accepted)
async def start(caller: Caller, body: NewRun) -> Json:
    """Starts a run, which then outlives the request."""
    id = caller.public(body.capability).id
    if body.check_input:
        caller.runtime.check_input(id, body.input)
    run = await caller.runtime.start(
        id,
        body.input,
        run_id=body.run_id,
        session=body.session,
        history=body.history,
        budget=caller.budget(body.budget),
        owner=caller.owner,
    )
    return _accepted(run)


@router.get("/runs", response_model=list[RunInfo])
async def list_runs(
    caller: Caller,
    status: CapabilityStatus | None = None,
    capability: str | None = None,
    prefix: str = "",
    limit: Annotated[int, Query(ge=0, lt=2**31)] = 100,
) -> Json:
    """The newest first."""
    runs = await caller.runtime.runs(
        owner=caller.scope, status=status, capability=capability, prefix=prefix, limit=limit
    )
    return Json([run.to_dict() for run in runs])


@router.get("/waits", response_model=list[Wait])
async def list_waits(caller: Caller, run_id: str | None = None) -> Json:
    return Json([it.to_dict() for it in await caller.runtime.waits(run_id, owner=caller.scope)])


@router.get("/runs/{run_id}", response_model=Result)
async def result(caller: Caller, run_id: str, report: Report = True) -> Json:
    """How the run stands now."""
    return await _told(await caller.runtime.result(run_id, owner=caller.scope), report)


@router.get("/runs/{run_id}/info", response_model=RunInfo)
async def info(caller: Caller, run_id: str) -> Json:
    """The run's line of the list. It costs the same however long the run is."""
    return Json((await caller.runtime.info(run_id, owner=caller.scope)).to_dict())


@router.post("/runs/{run_id}/answers", status_code=202, response_model=Accepted)
async def answer(caller: Caller, run_id: str, body: Answer) -> Json:
    """Answers a wait, and goes on with the run."""
    by, owner = caller.signature(body.by), caller.scope
    run = await caller.runtime.answer(run_id, body.wait_id, body.value, by=by, owner=owner)
    return _accepted(run)


@router.post("/runs/{run_id}/resume", status_code=202, response_model=Accepted)
async def resume(caller: Caller, run_id: str, body: Resumption | None = None) -> Json:
    await _require_public(caller, run_id)
    caller.budget(body.budget if body else None)
    return _accepted(await caller.runtime.wake(run_id, owner=caller.scope, **dict(body or ())))


@router.post("/runs/{run_id}/cancel", response_model=Result)
async def cancel(caller: Caller, run_id: str, report: Report = True) -> Json:
    """Answers once the run has ended."""
    return await _told(await caller.runtime.cancel(run_id, owner=caller.scope), report)


@router.post("/runs/{run_id}/fork", status_code=202, response_model=Accepted)
async def fork(caller: Caller, run_id: str, body: Fork) -> Json:
    await _require_public(caller, run_id)
    run = await caller.runtime.fork(
        run_id,
        step=body.step,
        input=body.input,
        new_run_id=body.run_id,
        budget=caller.budget(body.budget),
        owner=caller.scope,
    )
    return _accepted(run)


@router.get(
    "/runs/{run_id}/recording",
    response_class=Response,
    responses={200: {"content": {_LINES: {}}}},
)
async def recording(caller: Caller, run_id: str) -> Response:
    """The run as a file that is a test once it is saved beside the run's manifest."""
    events = await caller.runtime.events(run_id, owner=caller.scope)
    manifests = await caller.runtime.manifests(run_id, owner=caller.scope)
    name = f"{run_id}.recording.jsonl"
    place = manifests[0].with_name(name) if manifests else Path(name)
    text = await asyncio.to_thread(lambda: text_of(lines_of(events, place)))
    headers = {"content-disposition": f"attachment; filename*=UTF-8''{quote(name, safe='')}"}
    return Response(text, headers=headers, media_type=_LINES)


@router.delete("/runs/{run_id}", status_code=204)
async def delete(caller: Caller, run_id: str) -> None:
    await caller.runtime.delete(run_id, owner=caller.scope)


@router.post("/prune")
async def prune(caller: Caller, body: Pruning) -> list[str]:
    """Deletes the runs that ended at least that long ago, and gives their ids."""
    return await caller.runtime.prune(older_than_s=body.older_than_s, owner=caller.scope)


def _accepted(run: RunHandle) -> Json:
    return Json({"run_id": run.run_id}, 202)


async def _told(result: CapabilityResult, report: bool) -> Json:
    if not report:
        return Json(replace(result, _report=None).to_dict())
    return await asyncio.to_thread(lambda: Json(result.to_dict()))  # a large tree takes a while


async def _require_public(caller: Access, run_id: str) -> None:
    """A run of an internal capability, which only the host can start, is the host's to repeat."""
    info = await caller.runtime.info(run_id, owner=caller.scope)
    try:
        caller.public(info.capability)
    except NotFoundError:
        raise NotFoundError(f"run {run_id} is of a capability that is not served here") from None
