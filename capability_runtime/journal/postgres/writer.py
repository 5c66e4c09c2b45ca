"""Writes to journals in batches. Operations that queue up during a commit share the next one.

A batch is one statement, and so one round trip. Watchers are notified separately, since a
transaction that notifies blocks all others that do until it has reached the disk.
"""

import asyncio
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from itertools import count

from msgspec.structs import replace

from capability_runtime.errors import StoreError
from capability_runtime.journal.postgres.connector import Pool, UnreachableError
from capability_runtime.journal.postgres.heartbeat import CHANNEL, Heartbeat
from capability_runtime.journal.postgres.rows import Op, escape, json_text, operation, short_name
from capability_runtime.protocol.events import Live, OutputPartial, ReasoningDelta, TextDelta
from capability_runtime.specs.values import JsonValue

GATHER_S = 0.03
"""How long deltas wait to be batched, and the least time between two notifications."""

_BATCH_CHARS = 16_000_000
_RUNS_PER_NOTICE = 200  # of 33 bytes each, where 8,000 is the limit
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
        self._deltas: deque[tuple[int, Live]] = deque()
        self._pool, self._heartbeat = pool, heartbeat
        self._jobs: deque[_Job] = deque()
        self._numbers = count(1)
        self._changed_runs: set[str] = set()
        self._writing: asyncio.Task[None] | None = None
        self._notifying: asyncio.Task[None] | None = None
        self._closing = asyncio.Event()

    def submit(self, op: Op) -> "asyncio.Future[int | None]":
        """Queue an operation. The future's result is that of `apply` in `formats/1.sql`."""
        self._queue_deltas()  # all that were published before it
        outcome = asyncio.get_running_loop().create_future()
        self._queue(_Job(op, outcome))
        return outcome

    def publish(self, after: int, event: Live, loop: asyncio.AbstractEventLoop) -> None:
        """Keep a live event for a later batch. Any thread may call this, but one at a time."""
        self._deltas.append((after, event))
        if len(self._deltas) == 1:
            loop.call_soon_threadsafe(loop.call_later, GATHER_S, self._queue_deltas)

    async def close(self) -> None:
        self._queue_deltas()
        self._closing.set()
        while task := self._writing or self._notifying:
            await task

    def _queue_deltas(self) -> None:
        by_run: dict[str, list[tuple[int, Live]]] = {}
        while self._deltas:
            after, event = self._deltas.popleft()
            by_run.setdefault(event.run_id, []).append((after, event))
        for run_id, deltas in by_run.items():
            self._queue(_Job(operation("publish", run_id, deltas=_rows(deltas))))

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
        except Exception as error:  # this task must survive any error, or its callers hang
            if len(batch) > 1 and not isinstance(error, UnreachableError):
                for job in batch:  # find the job that failed
                    await self._commit([job])
                return
            failure = error if isinstance(error, StoreError) else StoreError(repr(error))
            for job in batch:
                job.finish(failure)
            return
        for job, outcome in zip(batch, outcomes, strict=True):
            job.finish(outcome)
            if outcome and job.op.notifies:
                self._changed_runs.add(job.op.run_id)
        if self._changed_runs:
            self._notifying = self._notifying or asyncio.create_task(self._notify())

    async def _send(self, ops: list[Op]) -> list[int | None]:
        await self._heartbeat.start()
        blobs = {hash: body for op in ops for hash, body in op.blobs.items()}
        text = f"[{','.join(op.text for op in ops)}]"
        values = self._heartbeat.id, next(self._numbers), text, list(blobs), list(blobs.values())
        ((outcomes,),) = await self._pool.query(_WRITE, values, as_writer=True)
        return list(outcomes)

    async def _notify(self) -> None:
        try:
            while self._changed_runs:
                runs, self._changed_runs = list(map(short_name, self._changed_runs)), set()
                starts = range(0, len(runs), _RUNS_PER_NOTICE)
                notices = [" ".join(runs[at : at + _RUNS_PER_NOTICE]) for at in starts]
                with suppress(StoreError):  # watchers also poll
                    await self._pool.query(_NOTIFY, [notices], patient=False)
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._closing.wait(), GATHER_S)
        finally:
            self._notifying = None


def _rows(deltas: list[tuple[int, Live]]) -> list[list[JsonValue]]:
    """Return live events as rows, with adjacent text joined and only the last partial output."""
    partials = {event.path: event for _, event in deltas if isinstance(event, OutputPartial)}
    merged: list[tuple[int, Live]] = []
    for after, event in deltas:
        last_after, last = merged[-1] if merged else (None, None)
        if (
            isinstance(event, TextDelta | ReasoningDelta)
            and isinstance(last, type(event))
            and (last_after, last.path) == (after, event.path)
        ):
            merged[-1] = after, replace(last, text=last.text + event.text)
        elif not isinstance(event, OutputPartial) or event is partials[event.path]:
            merged.append((after, event))
    return [
        [after, event.ts, event.type, escape(event.path), json_text(event.data)]
        for after, event in merged
    ]
