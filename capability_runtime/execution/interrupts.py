"""Cancellation that gives a function which is not idempotent a moment to finish.

Such a function runs in a shielded scope, where it cannot see the scopes outside. So it enlists
with each enclosing `Interrupt`, and one that fires sets the shield's deadline. That costs no task.
"""

import asyncio
import math
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import TracebackType
from typing import TYPE_CHECKING, Self, TypeVar

import anyio

from capability_runtime.journal.writer import Journal

if TYPE_CHECKING:
    from capability_runtime.execution.run import Run

T = TypeVar("T")

_enclosing: ContextVar[tuple["Interrupt", ...]] = ContextVar("interrupts", default=())


class Interrupt:
    """A cancel scope. The `outermost` of a run ignores those of a run that started it."""

    def __init__(self, grace_s: float, *, outermost: bool = False) -> None:
        self.fired = False
        self.shields: set[anyio.CancelScope] = set()
        self.grace_ends = math.inf
        self.grace_s, self._outermost = grace_s, outermost
        self._scope = anyio.CancelScope()
        self.cover = type(self._scope)()
        """A scope just inside, which its task's functions can use as their shield in turn."""

    def __enter__(self) -> Self:
        self._token = _enclosing.set((self,) if self._outermost else (*_enclosing.get(), self))
        self._scope.__enter__()
        self.cover.__enter__()
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> bool:
        _enclosing.reset(self._token)
        try:  # it is cancelled only after something outside it, so it swallows nothing
            self.cover.__exit__(kind, error, traceback)
        finally:
            is_ours = self._scope.__exit__(kind, error, traceback)
        return is_ours

    def fire(self) -> None:
        if not self.fired:
            self.fired, self.grace_ends = True, asyncio.get_running_loop().time() + self.grace_s
            self._scope.cancel()
            for shield in self.shields:
                shield.deadline = min(shield.deadline, self.grace_ends)


class Timeout(Interrupt):
    """Fires when its seconds are spent. Time spent asking a person is not."""

    def __init__(self, seconds: float, grace_s: float, journal: Journal) -> None:
        super().__init__(grace_s)
        self.left_s, self._journal = seconds, journal
        self.fired_after = 0
        """The `seq` of the last event before it fired."""
        self._pauses = 1
        self._timer: asyncio.TimerHandle | None = None

    def fire(self) -> None:
        self.fired_after = self.fired_after or len(self._journal.events)
        super().fire()

    def go(self) -> None:
        self._pauses -= 1
        if not self._pauses:
            self._timer = asyncio.get_running_loop().call_later(self.left_s, self.fire)

    def pause(self) -> None:
        self._pauses += 1
        if self._timer:
            self._timer.cancel()
            self.left_s, self._timer = self._timer.when() - asyncio.get_running_loop().time(), None


class _ReadBack(Interrupt):
    pass


async def read_back(run: "Run", walk: Callable[[], Awaitable[T]]) -> T | None:
    """Walks only through what has ended. Gives `None` at the point where new work would begin."""
    run.reading_back += 1
    try:
        with _ReadBack(run.config.grace_s):
            return await walk()
    finally:
        run.reading_back -= 1
    return None


async def stop_if_reading_back() -> None:
    if scopes := [outer for outer in _enclosing.get() if isinstance(outer, _ReadBack)]:
        scopes[-1].fire()
        await anyio.sleep_forever()


@contextmanager
def clocks_paused() -> Iterator[None]:
    timeouts = [outer for outer in _enclosing.get() if isinstance(outer, Timeout)]
    for timeout in timeouts:
        timeout.pause()
    try:
        yield
    finally:
        for timeout in timeouts:
            timeout.go()


def is_interrupted() -> bool:
    for outer in _enclosing.get():  # noqa: SIM110 (a generator would cost four times as much)
        if outer.fired:
            return True
    return False


def raise_shield(own: anyio.CancelScope | None = None) -> anyio.CancelScope:
    """Has a scope cancelled only a grace period after its surroundings. Lower it afterwards.

    To enter a scope costs more than the rest of a step's guards together. So the innermost cover
    serves, and only a caller within scopes or tasks that are not ours brings its `own`.
    """
    enclosing = _enclosing.get()
    shield = own or enclosing[-1].cover
    shield.shield = True
    for outer in enclosing:
        outer.shields.add(shield)
        if outer.fired:
            shield.deadline = min(shield.deadline, outer.grace_ends)
    return shield


def lower_shield(shield: anyio.CancelScope) -> None:
    shield.shield = False
    for outer in _enclosing.get():
        outer.shields.discard(shield)
