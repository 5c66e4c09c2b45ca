"""Locks across processes that cost no connection, and outlast a restart of the server."""

import asyncio
import secrets
from collections.abc import Sequence

from capability_runtime.errors import StoreError
from capability_runtime.journal.postgres.database import Database, IoThread

_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.01, 0.2


class Lock:
    """One turn at a name: `acquire`, any number of `write`s, and `release`."""

    def __init__(self, database: Database, name: str) -> None:
        self._database, self._name = database, name
        self._token, self._writes = secrets.randbits(63), 0
        self._queue: asyncio.Lock | None = None
        """Held in this process, so that only the first in line asks the server."""
        self._busy = asyncio.Lock()

    async def acquire(self) -> None:
        self._database.hold()
        try:
            await self._database.call(self._take)
        except BaseException:
            self._database.submit(self._give_back)
            self._database.unhold()
            raise

    async def write(self, function: str, values: Sequence[object]) -> None:
        """Calls an SQL function exactly once, unless the lock has been lost."""
        sql = f"SELECT {function}({', '.join(['%b'] * len(values))}) WHERE is_new_write(%s, %s, %s)"

        async def work(io: IoThread) -> None:
            async with self._busy:
                self._writes += 1
                await io.pool.query(sql, [*values, self._name, self._token, self._writes])

        await self._database.call(work)

    async def release(self) -> None:
        """If the server is away, it is told once it is back."""
        done = self._database.submit(self._give_back)
        self._database.unhold()
        await asyncio.shield(asyncio.wrap_future(done))

    async def _take(self, io: IoThread) -> None:
        async with self._busy:
            await io.heartbeat.announce()
            queue = io.queues.setdefault(self._name, asyncio.Lock())
            await queue.acquire()
            self._queue, pause = queue, _FIRST_PAUSE_S
            values = self._name, io.heartbeat.id, self._token
            while await io.pool.query("SELECT WHERE NOT take_lock(%s, %s, %s)", values):
                await asyncio.sleep(pause)
                pause = min(pause * 2, _LONGEST_PAUSE_S)

    async def _give_back(self, io: IoThread) -> None:
        async with self._busy:  # which a cancelled `_take` may have for a moment yet
            if queue := self._queue:
                self._queue = None
                sql = "DELETE FROM locks WHERE name = %s AND token = %s"
                try:
                    await io.pool.query(sql, (self._name, self._token), patient=False)
                except StoreError:
                    self._database.connector.pending_releases.append(
                        (sql, (self._name, self._token))
                    )
                finally:
                    queue.release()
