"""A few connections, opened at need, on which each statement is a transaction of its own.

Not `psycopg_pool`, which connects in the background and tells only its log why that fails.
"""

import asyncio
import time
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from capability_runtime.journal.postgres.schema import Connection, Row
from capability_runtime.journal.postgres.server import Server

Values: TypeAlias = Sequence[object] | Mapping[str, object]

READERS = 3


class Pool:
    def __init__(self, server: Server) -> None:
        self.is_closing = False
        self._server = server
        self._idle: list[Connection] = []
        self._readers = asyncio.Semaphore(READERS)
        self._writer = asyncio.Semaphore(1)  # so that no number of readers holds up a run

    async def query(
        self, sql: str, values: Values = (), *, as_writer: bool = False, patient: bool = True
    ) -> list[Row]:
        """It is sent again if the answer is lost, so it must be safe to repeat."""

        async def attempt() -> list[Row]:
            db = self._idle.pop() if self._idle else await self._server.connect()
            try:
                with self._server.watchdog(db):
                    await self._server.settle(db)
                    cursor = await db.execute(sql, values, binary=True)
                    rows = await cursor.fetchall() if cursor.rownumber is not None else []
            except BaseException:
                if db.broken:
                    await self.close()  # the others are most likely as dead
                await db.close()
                raise
            self._idle.append(db)
            return rows

        def is_patient() -> bool:
            return patient and not self.is_closing

        asked_at, queue = time.monotonic(), self._writer if as_writer else self._readers
        if not patient and queue.locked() and (outage := self._server.outage):
            raise self._server.unreachable(outage)
        async with queue:
            return await self._server.persist(attempt, is_patient, asked_at)

    async def close(self) -> None:
        while self._idle:
            await self._idle.pop().close()
