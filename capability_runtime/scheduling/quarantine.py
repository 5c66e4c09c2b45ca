"""Finds the run that keeps killing its process, without failing those that died beside it."""

import asyncio
import heapq
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count

from capability_runtime.errors import StoreError
from capability_runtime.execution.run import Run
from capability_runtime.os_fork import after_fork
from capability_runtime.protocol.events import CallStarted

MAX_CRASHES_ALONE = 2
_POLL_S = 0.05


class Quarantine:
    """A run that has crashed twice without progress is a suspect. Suspects go one at a time.

    Only a crash during its own turn counts against a run. The turn ends as soon as the run makes
    progress, or else after a time that doubles with each crash.
    """

    def __init__(self) -> None:
        self._empty()
        after_fork(self._empty)

    def _empty(self) -> None:
        self._queue: list[tuple[bool, int, asyncio.Future[bool], Run]] = []
        self._arrivals = count()
        self._turn: tuple[Run, asyncio.Task[None]] | None = None
        self._gathering = 0
        self._has_culprit = False

    @contextmanager
    def gathering(self) -> Iterator[None]:
        """No turn begins while runs are being recovered, so that the likeliest can go first."""
        self._gathering += 1
        try:
            yield
        finally:
            self._gathering -= 1
            self._next()

    def convict(self) -> None:
        """The culprit has been found, so the suspects that are gathered with it all go on."""
        self._has_culprit = bool(self._gathering)

    async def enter(self, run: Run) -> None:
        """Returns when the run may go on."""
        unfinished = (effect.intent for effect in run.state.effects.values() if not effect.outcome)
        was_in_function = any(isinstance(intent, CallStarted) for intent in unfinished)
        has_turn: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        heapq.heappush(self._queue, (not was_in_function, next(self._arrivals), has_turn, run))
        self._next()
        if await has_turn:
            run.decide(run.state.started.path, "alone", True)
            await run.journal.commit()

    def leave(self, run: Run) -> None:
        if self._turn and self._turn[0] is run:
            self._turn[1].cancel()
            self._turn = None
            self._next()

    def _next(self) -> None:
        if self._gathering:
            return
        while self._queue and (self._has_culprit or not self._turn):
            *_, has_turn, run = heapq.heappop(self._queue)
            if not has_turn.cancelled():
                has_turn.set_result(not self._has_culprit)
                if not self._has_culprit:
                    self._turn = run, asyncio.create_task(self._end_turn(run))
        self._has_culprit = False

    async def _end_turn(self, run: Run) -> None:
        state = run.state
        deadline = time.monotonic() + run.config.lease_s * 2 ** min(state.crashes - 2, 20)
        while state.crashes and time.monotonic() < deadline:
            await asyncio.sleep(_POLL_S)
        run.decide(state.started.path, "alone", False)
        with suppress(StoreError):  # which stops the run too
            await run.journal.commit()
        self.leave(run)
