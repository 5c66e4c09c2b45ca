"""A thread with an event loop of its own, and the connections that live on it.

So they serve any thread and any loop, and a host that blocks its loop is not taken for dead.
"""

import asyncio
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from capability_runtime.journal.postgres.pool import Pool
from capability_runtime.journal.postgres.presence import Presence
from capability_runtime.journal.postgres.server import Server
from capability_runtime.journal.postgres.writer import Writer

T = TypeVar("T")

LINGER_S = 0.1
"""Calls that follow one another this closely share their connections."""


class Link:
    """Only `submit`, `stop` and `closed` are for other threads."""

    def __init__(self, server: Server, on_idle: Callable[["Link"], object]) -> None:
        self.pool, self.presence = Pool(server), Presence(server)
        self.writer = Writer(self.pool, self.presence)
        self.queues = WeakValueDictionary[str, asyncio.Lock]()
        self.loop = asyncio.SelectorEventLoop()
        self.closed: Future[None] = Future()
        self.closed.set_running_or_notify_cancel()  # so that no waiter can cancel it
        self._on_idle, self._used_at = on_idle, time.monotonic()
        self._calls: set[asyncio.Task[Any] | None] = set()
        self._stopping = asyncio.Event()
        threading.Thread(target=self._run, name="caprt-postgres", daemon=True).start()

    @property
    def is_idle(self) -> bool:
        return not self._calls and time.monotonic() - self._used_at > LINGER_S

    def submit(self, work: Callable[["Link"], Awaitable[T]]) -> Future[T]:
        async def call() -> T:
            self._calls.add(task := asyncio.current_task())
            try:
                return await work(self)
            finally:
                self._calls.remove(task)
                self._used_at = time.monotonic()

        self._used_at = time.monotonic()
        return asyncio.run_coroutine_threadsafe(call(), self.loop)

    def stop(self) -> None:
        """What has been submitted is still done, but no longer waits for a server that is away."""
        self.loop.call_soon_threadsafe(self._stopping.set)

    def _run(self) -> None:
        try:
            self.loop.run_until_complete(self._live())
        finally:
            self.loop.close()
            self.closed.set_result(None)

    async def _live(self) -> None:
        while not self._stopping.is_set():
            self._on_idle(self)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stopping.wait(), LINGER_S)
        self.pool.is_closing = True
        await asyncio.sleep(0)  # for the last calls to begin
        while calls := [call for call in self._calls if call]:
            await asyncio.wait(calls)
        await self.writer.close()
        await self.presence.close()
        await self.pool.close()
