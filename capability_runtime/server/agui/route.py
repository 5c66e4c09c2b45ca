"""The AG-UI route. One request follows a run until it ends or reaches its next interrupt."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from ag_ui import core as ag
from ag_ui.encoder import EventEncoder
from fastapi import APIRouter, Response
from starlette.types import Message, Receive, Scope, Send

from capability_runtime import RuntimeFrameworkError, Wait
from capability_runtime.journal import RunFinished, RunWaiting
from capability_runtime.log import log
from capability_runtime.server.access import Access, Caller
from capability_runtime.server.agui.request import Request
from capability_runtime.server.agui.thread import Joined, Thread, has_expired
from capability_runtime.server.agui.translation import Translation
from capability_runtime.server.responses import Stream
from capability_runtime.services.ui import Snapshot
from capability_runtime.services.ui.framing import END
from capability_runtime.specs.values import JsonObject

router = APIRouter(tags=["AG-UI"])
_CUT = ag.RunErrorEvent(
    message="the stream was cut before the run ended; send the same request again to follow it",
    code="STREAM_CUT",
)


@router.post(
    "/ag-ui/{capability}",
    response_class=Response,
    responses={200: {"description": "AG-UI events.", "content": {"text/event-stream": {}}}},
)
async def ag_ui(capability: str, body: ag.RunAgentInput, caller: Caller) -> Response:
    """Run a capability for an AG-UI client, or resume it with answers to its interrupts."""
    request = Request(body, caller.capability(capability), caller.owner)
    caller.settings.check_isolation()
    joined = await Thread(caller, request).join()
    return ErrorIfCut(_frames(caller, request, joined), caller.settings.heartbeat_s)


async def _frames(caller: Access, request: Request, joined: Joined) -> AsyncGenerator[JsonObject]:
    body, run_id = request.body, joined.handle.run_id
    yield _wire(
        ag.RunStartedEvent(
            thread_id=body.thread_id,
            run_id=body.run_id,
            protocol_version=ag.PROTOCOL_VERSION,
            metadata={"caprt": {"run_id": run_id}},
        )
    )
    for warning in request.warnings:
        log("warning", "agui.unused", run_id=run_id, warning=warning)
        yield _wire(ag.CustomEvent(name="caprt.warning", value=warning))
    try:
        async with aclosing(_translated(caller, Translation(body), joined)) as events:
            async for event in events:
                yield _wire(event)
    except RuntimeFrameworkError as error:  # such as that the run has been deleted
        _, refusal = caller.error_to_wire(error)
        yield _wire(ag.RunErrorEvent(message=refusal["error"], code=type(error).__name__))


async def _translated(
    caller: Access, translation: Translation, joined: Joined
) -> AsyncGenerator[ag.BaseEvent]:
    is_caught_up, snapshot = not joined.known_seq, Snapshot()
    async with aclosing(joined.handle.events(through_waits=True)) as events:
        async for stored in events:
            snapshot.apply(caller.for_summary(stored))
            event = caller.visible(stored)
            translated = list(translation.apply(event))
            if not is_caught_up:
                if event.seq != joined.known_seq:
                    continue
                is_caught_up, translated = True, list(translation.catch_up())
            for converted in translated:
                yield converted
            if isinstance(event, RunFinished):
                await joined.handle.result()  # by then the session has this turn, for the next
                for warning in caller.visible(snapshot.warnings):
                    text = f"{warning['path']}: {warning['message']}"
                    yield ag.CustomEvent(name="caprt.warning", value=text)
                yield translation.conclude(event)
                return
            if isinstance(event, RunWaiting) and (waits := await _waits_for_user(caller, event)):
                for converted in translation.interrupt(waits, is_operator=caller.is_operator):
                    yield converted
                return
    raise RuntimeFrameworkError(f"run {joined.handle.run_id} can no longer be followed")


async def _waits_for_user(caller: Access, parked: RunWaiting) -> list[Wait]:
    """Return a parked run's waits, or none if it has only timers or is about to continue."""
    waits = await caller.runtime.waits(parked.run_id, owner=caller.owner)
    if {wait.id for wait in waits if not has_expired(wait)} != set(parked.waits):
        return []
    return [caller.visible(wait) for wait in waits if wait.kind != "timer"]


def _wire(event: ag.BaseEvent) -> JsonObject:
    return event.model_dump(mode="json", by_alias=True)


class ErrorIfCut(Stream):
    """Ends a stream with an error event if it is cut short, as when the server stops.

    An AG-UI client would otherwise take the end of the stream for a success.
    """

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_complete = False

        async def watched(message: Message) -> None:
            nonlocal is_complete
            if message["type"] == "http.response.body" and not is_complete:
                is_complete = message["body"].startswith(END.encode())
                if not (is_complete or message.get("more_body")):
                    message = {**message, "body": EventEncoder().encode(_CUT).encode()}
            await send(message)

        await super().__call__(scope, receive, watched)
