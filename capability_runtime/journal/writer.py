"""The journal of a run that this process is driving: it numbers, stores and announces events."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncGenerator, Callable
from dataclasses import dataclass, field

from capability_runtime.errors import StoreError
from capability_runtime.journal.state import RunState
from capability_runtime.journal.streaming import DeltaBuffer
from capability_runtime.protocol.events import Decided, Event, Live
from capability_runtime.protocol.store import Lease, Store, broadcasting
from capability_runtime.specs.values import JsonValue

MAX_UNREAD_DELTAS = 4096


@dataclass(slots=True, eq=False)
class _Watcher:
    deltas: deque[tuple[int, Live]]
    """Each with the `seq` of the event that it followed."""
    changed: asyncio.Event = field(default_factory=asyncio.Event)
    is_behind: bool = False
    """It has lost deltas, and gets no more until it has caught up with the journal."""


class Journal:
    """Events added while a write is under way share the next one."""

    def __init__(self, store: Store, run_id: str, events: list[Event]) -> None:
        """`events` are those that the store already has."""
        self.run_id = run_id
        self.events = events
        self.state = RunState(events)
        self.lease: Lease | None = None
        self.error: StoreError | None = None
        self.on_error: Callable[[StoreError], object] | None = None
        self.commit_waiters = 0
        """How many tasks are waiting for a commit."""
        self._store = store
        self._clock_offset = max(time.time(), events[-1].ts if events else 0) - time.monotonic()
        self._stored = len(events)
        self._accepting = True
        self._closed = False
        self._writing: asyncio.Task[None] | None = None
        self._committing: deque[tuple[int, asyncio.Future[None]]] = deque()
        self._watchers: list[_Watcher] = []
        self._streaming = DeltaBuffer()
        self._elsewhere = broadcasting(store)

    def now(self) -> float:
        """The time of day, but never going back or jumping when the system's clock is set."""
        return self._clock_offset + time.monotonic()

    def add(self, event: Event) -> None:
        """The event counts at once, and is stored soon. `commit` waits for that."""
        if not self._accepting:
            return  # from a thread that has outlived its run
        self.events.append(event)
        event.run_id, event.seq = self.run_id, len(self.events)
        event.ts = self._clock_offset + time.monotonic()
        self.state.apply(event)
        if self._streaming.turns:
            self._streaming.end(event)
        if self._writing is None and self.lease:
            # Not a task of the run's own, so that no cancellation can cut a write in two.
            self._writing = asyncio.create_task(self._write(self.lease))

    def decide(self, path: str, key: str, value: JsonValue) -> None:
        """Journal a choice that could come out otherwise a second time, unless it is known."""
        if self.state.decisions.get((path, key), ...) != value:
            self.add(Decided(path, key, value))

    @property
    def is_stored(self) -> bool:
        return self._writing is None

    @property
    def is_watched(self) -> bool:
        return bool(self._watchers or self._elsewhere)

    def publish(self, event: Live) -> None:
        """Hand an event to the watchers only."""
        event.run_id, event.ts, after = self.run_id, self.now(), len(self.events)
        self._streaming.add(after, event)
        if self._elsewhere:
            self._elsewhere.publish(after, event)
        for watcher in self._watchers:
            if len(watcher.deltas) >= MAX_UNREAD_DELTAS:
                watcher.deltas.clear()
                watcher.is_behind = True
            if not watcher.is_behind:
                watcher.deltas.append((after, event))
            watcher.changed.set()

    async def acquire(self, lease_s: float) -> bool:
        """Store what has been added so far, as the run's new owner. False if another is."""
        take = self._store.claim if self._stored else self._store.create
        self.lease = await take(self.events[self._stored :], lease_s)
        self._stored = len(self.events)
        return self.lease is not None

    async def commit(self) -> None:
        """Return once all that has been added is stored."""
        if self._stored < len(self.events) and not self.error:
            stored = asyncio.get_running_loop().create_future()
            self._committing.append((len(self.events), stored))
            self.commit_waiters += 1
            try:
                await stored
            finally:
                self.commit_waiters -= 1
        if self.error:
            raise self.error

    async def release(self, last: Event) -> bool:
        """End with `last` and give up the lease, unless it would park a run that has mail."""
        assert self.lease
        self._accepting = False
        await self.commit()
        last.run_id, last.seq, last.ts = self.run_id, len(self.events) + 1, self.now()
        if not await self._store.release(self.lease, [last]):
            self._accepting = True
            return False
        self.lease = None
        self.events.append(last)
        self.state.apply(last)
        self._announce(len(self.events))
        return True

    def fail(self, error: StoreError) -> None:
        """Nothing more will be stored. The run stops where the store has it, and can be resumed."""
        if not self.error:
            self.error, self._accepting = error, False
            if self.on_error:
                self.on_error(error)
            self._announce(self._stored)

    def close(self) -> None:
        self._accepting, self._closed, self.on_error = False, True, None
        self._announce(self._stored)

    async def _write(self, lease: Lease) -> None:
        try:
            while (end := len(self.events)) > self._stored and not self.error:
                await self._store.append(lease, self.events[self._stored : end])
                self._announce(end)
        except StoreError as error:
            self.fail(error)
        except Exception as error:  # a host's own store may raise anything
            self.fail(StoreError(f"the store failed: {type(error).__name__}: {error}"))
        finally:
            self._writing = None

    def _announce(self, stored: int) -> None:
        self._stored = stored
        while self._committing and (self._committing[0][0] <= stored or self.error):
            if not (waiter := self._committing.popleft()[1]).done():
                waiter.set_result(None)
        for watcher in self._watchers:
            watcher.changed.set()

    async def watch(self, after: int) -> AsyncGenerator[Event]:
        """Stored events, with live ones in their places, until this journal is closed."""
        me = _Watcher(deque(self._deltas_since(after)))
        self._watchers.append(me)
        try:
            while True:
                if me.deltas and me.deltas[0][0] <= after:
                    yield me.deltas.popleft()[1]
                elif after < self._stored:
                    after += 1
                    yield self.events[after - 1]
                elif me.is_behind:
                    me.deltas, me.is_behind = deque(self._deltas_since(after)), False
                elif self._closed:
                    return
                else:
                    me.changed.clear()
                    await me.changed.wait()
        finally:
            self._watchers.remove(me)

    def _deltas_since(self, heard: int) -> list[tuple[int, Live]]:
        return self._streaming.replay_since(heard, self.run_id, self.now())
