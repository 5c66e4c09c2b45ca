"""Tells the client what a run is doing."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from dataclasses import dataclass

import anyio

from capability_runtime import Event, RunHandle, RuntimeFrameworkError
from capability_runtime.journal import (
    CallStarted,
    ItemFinished,
    LoopStarted,
    ModelStarted,
    StepStarted,
)

PAUSE_S = 0.1
HEARTBEAT_S = 10.0  # many clients give up on a call that has long been silent


@dataclass
class Place:
    """How far a call's reports have come."""

    seq: int = 0
    reports: int = 0


class Progress:
    """The figure only counts the reports, since nobody knows how much a run has left to do."""

    def __init__(self, place: Place, report: Callable[[int, None, str], Awaitable[None]]) -> None:
        self._place, self._report = place, report
        self._message = "running"
        self._changed = asyncio.Event()
        self._totals: dict[str, int] = {}
        self._done: Counter[str] = Counter()

    async def follow(self, run: RunHandle) -> None:
        """Until it is cancelled."""
        async with anyio.create_task_group() as group:
            group.start_soon(self._send)
            with suppress(RuntimeFrameworkError):  # whoever awaits the result meets it too
                async with aclosing(run.events(through_waits=True)) as events:
                    async for event in events:
                        self._see(event)

    def _see(self, event: Event) -> None:
        if (message := self._words(event)) and (event.seq or 0) > self._place.seq:
            self._message, self._place.seq = message, event.seq or 0
            self._changed.set()

    def _words(self, event: Event) -> str | None:
        match event:
            case LoopStarted():
                self._totals[event.path], self._done[event.path] = event.total, 0
                return self._where(event.path)
            case ItemFinished():
                self._done[loop := event.path.rpartition("[")[0]] += 1
                return self._where(loop)
            case StepStarted():
                return self._where(event.path)
            case CallStarted():
                return f"{self._where(event.path)}: calling {event.capability}"
            case ModelStarted():
                return f"{self._where(event.path)}: asking the model"
        return None

    def _where(self, path: str) -> str:
        if (loop := path.partition("[")[0]) in self._totals:
            return f"{path} ({self._done[loop]:,} of {self._totals[loop]:,} done)"
        return path

    async def _send(self) -> None:
        while True:
            with anyio.move_on_after(HEARTBEAT_S):
                await self._changed.wait()
            self._changed.clear()
            self._place.reports += 1
            await self._report(self._place.reports, None, self._message)
            await anyio.sleep(PAUSE_S)
