"""Opens a link when one is needed, and closes it when none is."""

import asyncio
import atexit
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, wait
from typing import TypeVar
from weakref import WeakSet

from capability_runtime.journal.postgres.address import CONNECT_S
from capability_runtime.journal.postgres.link import Link
from capability_runtime.journal.postgres.pool import Values
from capability_runtime.journal.postgres.schema import Row
from capability_runtime.journal.postgres.server import Server
from capability_runtime.os_fork import after_fork, leave_to_parent
from capability_runtime.protocol.events import Live

T = TypeVar("T")


class Database:
    """What the stores of journals, sessions and skills share. Any thread may use it."""

    def __init__(self, url: str, timeout_s: float) -> None:
        self.server = Server(url, timeout_s)
        self.stays_open = False
        """Until `close`. Otherwise the link goes a moment after its last use."""
        self._link: Link | None = None
        self._holds = 0
        self._changing = threading.Lock()
        _DATABASES.add(self)
        after_fork(self._forget_parent)

    def submit(self, work: Callable[[Link], Awaitable[T]]) -> Future[T]:
        with self._changing:
            if not self._link:
                self._link = Link(self.server, self._close_if_idle)
            return self._link.submit(work)

    async def call(self, work: Callable[[Link], Awaitable[T]]) -> T:
        return await asyncio.wrap_future(self.submit(work))

    async def query(self, sql: str, values: Values = ()) -> list[Row]:
        return await self.call(lambda link: link.pool.query(sql, values))

    def publish(self, after: int, event: Live) -> None:
        with self._changing:
            if (link := self._link) and link.writer.deltas.add(after, event):
                link.loop.call_soon_threadsafe(link.writer.send_deltas_soon)

    def hold(self) -> None:
        """Keeps the link until `let_go`, even through `close`."""
        with self._changing:
            self._holds += 1

    def let_go(self) -> None:
        with self._changing:
            self._holds -= 1

    async def close(self) -> None:
        with self._changing:
            self.stays_open = False
            link = None if self._holds else self._stop()
        if link:
            await asyncio.wrap_future(link.closed)

    def _close_if_idle(self, link: Link) -> None:
        with self._changing:
            if link is self._link and link.is_idle and not (self.stays_open or self._holds):
                self._stop()

    def close_at_exit(self) -> None:
        with self._changing:
            link = self._stop()
        if link:
            wait([link.closed], CONNECT_S)

    def _forget_parent(self) -> None:
        """A forked process has no copy of the link's thread, and makes a link of its own."""
        leave_to_parent(self._link)
        self._link, self._holds, self._changing = None, 0, threading.Lock()

    def _stop(self) -> Link | None:
        link, self._link = self._link, None
        if link:
            link.stop()
        return link


def _close_all() -> None:
    for database in list(_DATABASES):
        database.close_at_exit()


_DATABASES = WeakSet[Database]()
atexit.register(_close_all)
