"""Locks across processes, which need no connection of their own and survive a server restart."""

import asyncio
import secrets
from collections.abc import Sequence
from typing import Self

from capability_runtime.backoff import backoff
from capability_runtime.errors import StoreError
from capability_runtime.journal.postgres.database import Database, IoThread

_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.01, 0.2
_RELEASE = "DELETE FROM locks WHERE name = %s AND token = %s"


class Lock:
    """One use of a named lock: `acquire`, any number of calls to `write`, and then `release`."""

    def __init__(self, database: Database, name: str) -> None:
        self._database, self._name = database, name
        self._token, self._writes = secrets.randbits(63), 0
        self._queue: asyncio.Lock | None = None
        """Held in this process, so that only the first in line asks the server."""
        self._busy = asyncio.Lock()

    async def acquire(self) -> Self:
        self._database.hold()
        try:
            await self._database.call(self._acquire)
        except BaseException:
            self._database.submit(self._release)
            self._database.release()
            raise
        return self

    async def write(self, function: str, values: Sequence[object]) -> None:
        """Call an SQL function exactly once. Raises `StoreError` if the lock has been lost."""
        sql = f"SELECT {function}({', '.join(['%b'] * len(values))}) WHERE is_new_write(%s, %s, %s)"

        async def work(io: IoThread) -> None:
            async with self._busy:
                self._writes += 1
                await io.pool.query(sql, [*values, self._name, self._token, self._writes])

        await self._database.call(work)

    async def release(self) -> None:
        """Release the lock. If the server is unreachable, it is told when it is back."""
        done = self._database.submit(self._release)
        self._database.release()
        await asyncio.shield(asyncio.wrap_future(done))

    __aenter__ = acquire

    async def __aexit__(self, *exc_info: object) -> None:
        await self.release()

    async def _acquire(self, io: IoThread) -> None:
        async with self._busy:
            await io.heartbeat.start()
            queue = io.queues.setdefault(self._name, asyncio.Lock())
            await queue.acquire()
            self._queue, failures = queue, 0
            values = self._name, io.heartbeat.id, self._token
            while await io.pool.query("SELECT WHERE NOT take_lock(%s, %s, %s)", values):
                failures += 1
                await asyncio.sleep(backoff(failures, _FIRST_PAUSE_S, _LONGEST_PAUSE_S))

    async def _release(self, io: IoThread) -> None:
        async with self._busy:  # a cancelled `_acquire` may still hold this
            if queue := self._queue:
                self._queue = None
                statement = _RELEASE, (self._name, self._token)
                try:
                    await io.pool.query(*statement, patient=False)
                except StoreError:
                    self._database.connector.pending_releases.append(statement)
                finally:
                    queue.release()
