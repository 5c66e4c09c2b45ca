"""Opens a link when one is needed, and closes it when none is."""

import asyncio
import atexit
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Any, TypeVar
from weakref import WeakSet, WeakValueDictionary

from capability_runtime.journal.postgres.connector import CONNECT_S, Connector, Pool, Values
from capability_runtime.journal.postgres.heartbeat import Heartbeat
from capability_runtime.journal.postgres.schema import Row
from capability_runtime.journal.postgres.writer import Writer
from capability_runtime.os_fork import after_fork, leave_to_parent
from capability_runtime.protocol.events import Live

T = TypeVar("T")

LINGER_S = 0.1
"""Calls that follow one another this closely share their connections."""


class IoThread:
    """Only `submit`, `stop` and `closed` are for other threads."""

    def __init__(self, connector: Connector, on_idle: Callable[["IoThread"], object]) -> None:
        self.pool, self.heartbeat = Pool(connector), Heartbeat(connector)
        self.writer = Writer(self.pool, self.heartbeat)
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

    def submit(self, work: Callable[["IoThread"], Awaitable[T]]) -> Future[T]:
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
        await self.heartbeat.close()
        await self.pool.close()


class Database:
    """What the stores of journals, sessions and skills share. Any thread may use it."""

    def __init__(self, url: str, timeout_s: float) -> None:
        self.connector = Connector(url, timeout_s)
        self.stays_open = False
        """Until `close`. Otherwise the link goes a moment after its last use."""
        self._io: IoThread | None = None
        self._holds = 0
        self._changing = threading.Lock()
        _DATABASES.add(self)
        after_fork(self._forget_parent)

    def submit(self, work: Callable[[IoThread], Awaitable[T]]) -> Future[T]:
        with self._changing:
            if not self._io:
                self._io = IoThread(self.connector, self._close_if_idle)
            return self._io.submit(work)

    async def call(self, work: Callable[[IoThread], Awaitable[T]]) -> T:
        return await asyncio.wrap_future(self.submit(work))

    async def query(self, sql: str, values: Values = ()) -> list[Row]:
        return await self.call(lambda io: io.pool.query(sql, values))

    def publish(self, after: int, event: Live) -> None:
        with self._changing:
            if (io := self._io) and io.writer.deltas.add(after, event):
                io.loop.call_soon_threadsafe(io.writer.send_deltas_soon)

    def hold(self) -> None:
        """Keeps the link until `unhold`, even through `close`."""
        with self._changing:
            self._holds += 1

    def unhold(self) -> None:
        with self._changing:
            self._holds -= 1

    async def close(self) -> None:
        with self._changing:
            self.stays_open = False
            io = None if self._holds else self._stop()
        if io:
            await asyncio.wrap_future(io.closed)

    def _close_if_idle(self, io: IoThread) -> None:
        with self._changing:
            if io is self._io and io.is_idle and not (self.stays_open or self._holds):
                self._stop()

    def close_at_exit(self) -> None:
        with self._changing:
            io = self._stop()
        if io:
            wait([io.closed], CONNECT_S)

    def _forget_parent(self) -> None:
        """A forked process has no copy of the link's thread, and makes a link of its own."""
        leave_to_parent(self._io)
        self._io, self._holds, self._changing = None, 0, threading.Lock()

    def _stop(self) -> IoThread | None:
        io, self._io = self._io, None
        if io:
            io.stop()
        return io


def _close_all() -> None:
    for database in list(_DATABASES):
        database.close_at_exit()


_DATABASES = WeakSet[Database]()
atexit.register(_close_all)
