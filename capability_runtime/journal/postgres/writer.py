"""All that a process writes to journals. What queues up behind a commit shares the next one.

A batch is one statement, and so one round trip. Watchers are notified apart from it, since a
transaction that notifies keeps every other such from committing until its own is on the disk.
"""

import asyncio
import threading
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from itertools import count

from msgspec.structs import replace

from capability_runtime.errors import StoreError
from capability_runtime.journal.postgres.connector import Pool, UnreachableError
from capability_runtime.journal.postgres.heartbeat import CHANNEL, Heartbeat
from capability_runtime.journal.postgres.rows import Op, operation
from capability_runtime.journal.postgres.text import escape, json_text, short_name
from capability_runtime.protocol.events import Live, OutputPartial, ReasoningDelta, TextDelta
from capability_runtime.specs.values import JsonValue

GATHER_S = 0.03
"""How long deltas wait for company, and the least time between two notifications."""

_BATCH_CHARS = 16_000_000
_RUNS_A_NOTICE = 200  # of 33 bytes each, where 8,000 is the limit
_WRITE = "SELECT write_batch(%s, %s, %s::jsonb, %b::text[], %b::text[])"
_NOTIFY = (
    f"SELECT pg_notify('{CHANNEL}', runs), set_config('synchronous_commit', 'off', true)"
    " FROM unnest(%s::text[]) runs"
)


@dataclass(slots=True)
class _Job:
    op: Op
    outcome: "asyncio.Future[int | None] | None" = None

    def finish(self, outcome: int | StoreError | None) -> None:
        if self.outcome and not self.outcome.done():
            if isinstance(outcome, StoreError):
                self.outcome.set_exception(StoreError(*outcome.args))
            else:
                self.outcome.set_result(outcome)


class Writer:
    def __init__(self, pool: Pool, heartbeat: Heartbeat) -> None:
        self.deltas = Deltas()
        self._pool, self._heartbeat = pool, heartbeat
        self._jobs: deque[_Job] = deque()
        self._numbers = count(1)
        self._news: set[str] = set()
        self._writing: asyncio.Task[None] | None = None
        self._telling: asyncio.Task[None] | None = None
        self._closing = asyncio.Event()

    def submit(self, op: Op) -> "asyncio.Future[int | None]":
        """What `apply`, in `formats/1.sql`, makes of it."""
        self._queue_deltas()  # all that were published before it
        outcome = asyncio.get_running_loop().create_future()
        self._queue(_Job(op, outcome))
        return outcome

    def send_deltas_soon(self) -> None:
        asyncio.get_running_loop().call_later(GATHER_S, self._queue_deltas)

    async def close(self) -> None:
        self._queue_deltas()
        self._closing.set()
        while task := self._writing or self._telling:
            await task

    def _queue_deltas(self) -> None:
        for run_id, rows in self.deltas.take().items():
            self._queue(_Job(operation("publish", run_id, deltas=rows)))

    def _queue(self, job: _Job) -> None:
        self._jobs.append(job)
        self._writing = self._writing or asyncio.create_task(self._write())

    async def _write(self) -> None:
        try:
            while self._jobs:
                batch, size = [], 0
                while self._jobs and size < _BATCH_CHARS:
                    batch.append(job := self._jobs.popleft())
                    size += job.op.size
                await self._commit(sorted(batch, key=lambda job: job.op.run_id))
        finally:
            self._writing = None

    async def _commit(self, batch: list[_Job]) -> None:
        try:
            outcomes = await self._send([job.op for job in batch])
        except Exception as error:  # this task must outlive any fault, or its callers hang
            if len(batch) > 1 and not isinstance(error, UnreachableError):
                for job in batch:  # it may be one job's own fault
                    await self._commit([job])
                return
            fault = error if isinstance(error, StoreError) else StoreError(repr(error))
            for job in batch:
                job.finish(fault)
            return
        for job, outcome in zip(batch, outcomes, strict=True):
            job.finish(outcome)
            if outcome and job.op.is_news:
                self._news.add(job.op.run_id)
        if self._news:
            self._telling = self._telling or asyncio.create_task(self._tell())

    async def _send(self, ops: list[Op]) -> list[int | None]:
        await self._heartbeat.announce()
        blobs = {hash: body for op in ops for hash, body in op.blobs.items()}
        text = f"[{','.join(op.text for op in ops)}]"
        values = self._heartbeat.id, next(self._numbers), text, list(blobs), list(blobs.values())
        ((outcomes,),) = await self._pool.query(_WRITE, values, as_writer=True)
        return list(outcomes)

    async def _tell(self) -> None:
        try:
            while self._news:
                runs, self._news = list(map(short_name, self._news)), set()
                starts = range(0, len(runs), _RUNS_A_NOTICE)
                notices = [" ".join(runs[at : at + _RUNS_A_NOTICE]) for at in starts]
                with suppress(StoreError):  # watchers also look by themselves, now and then
                    await self._pool.query(_NOTIFY, [notices], patient=False)
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._closing.wait(), GATHER_S)
        finally:
            self._telling = None


class Deltas:
    """Any thread may add to them."""

    def __init__(self) -> None:
        self._by_run: dict[str, list[tuple[int, Live]]] = {}
        self._changing = threading.Lock()

    def add(self, after: int, event: Live) -> bool:
        """True if it is the first since the last `take`."""
        with self._changing:
            is_first = not self._by_run
            waiting = self._by_run.setdefault(event.run_id, [])
            if isinstance(event, OutputPartial):
                _drop_partial(waiting, event.path)
            waiting.append((after, event))
        return is_first

    def take(self) -> dict[str, list[list[JsonValue]]]:
        """Each run's, as rows."""
        with self._changing:
            taken, self._by_run = self._by_run, {}
        return {run_id: [_row(*it) for it in _merged(waiting)] for run_id, waiting in taken.items()}


def _drop_partial(waiting: list[tuple[int, Live]], path: str) -> None:
    for at in reversed(range(len(waiting))):
        if isinstance(old := waiting[at][1], OutputPartial) and old.path == path:
            del waiting[at]
            return


def _merged(waiting: list[tuple[int, Live]]) -> list[tuple[int, Live]]:
    merged = waiting[:1]
    for after, event in waiting[1:]:
        last_after, last = merged[-1]
        if (
            isinstance(event, TextDelta | ReasoningDelta)
            and isinstance(last, type(event))
            and (last_after, last.path) == (after, event.path)
        ):
            merged[-1] = after, replace(last, text=last.text + event.text)
        else:
            merged.append((after, event))
    return merged


def _row(after: int, event: Live) -> list[JsonValue]:
    return [after, event.ts, event.type, escape(event.path), json_text(event.data)]
