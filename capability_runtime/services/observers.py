"""Passes a run's events to the host's `on_event` and to the log, without holding the run up."""

import inspect
from collections.abc import AsyncIterator, Container, Sequence

from capability_runtime import log
from capability_runtime.execution.context import Context
from capability_runtime.execution.environment import accepts_positional
from capability_runtime.execution.plugins import Plugin
from capability_runtime.execution.run import Run
from capability_runtime.protocol.events import Event, Finished


class Observers(Plugin):
    def __init__(self, attended: Container[str]) -> None:
        """Runs that are `attended` have their events passed on already."""
        self._attended = attended

    def watches(self, run: Run) -> bool:
        return (bool(run.config.on_event) or log.wants_events()) and run.id not in self._attended

    async def watch(self, run: Run, past: Sequence[Event], events: AsyncIterator[Event]) -> None:
        await tell(run, events)


async def tell(run: Run, events: AsyncIterator[Event]) -> None:
    callback = run.config.on_event
    wants_context = callback is not None and accepts_positional(callback, 2)
    is_logged = log.wants_events()
    chain = (run.state.started.capability,)
    async for event in events:
        if is_logged and event.seq is not None:
            _log(event)
        try:
            more = [Context(run, event.path, chain, {})] if wants_context else []
            if callback and inspect.isawaitable(returned := callback(event.copy(), *more)):
                await returned
        except Exception as error:  # the host's code
            run.warn("on_event.failed", event.path, error)


def _log(event: Event) -> None:
    """Says what happened and where, never with what values."""
    fields: dict[str, object] = {"run_id": event.run_id, "path": event.path}
    if isinstance(event, Finished):
        fields["status"] = event.status
        if event.error:
            fields |= {"error": event.error, "error_code": event.error_code}
    if event.type == "run.finished" and "error" in fields:
        log.log("warning", event.type, **fields)
    else:
        log.log(
            "info" if event.type.startswith(("run.", "wait.")) else "debug", event.type, **fields
        )
