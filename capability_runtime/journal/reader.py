"""Follows a journal that this process is not writing."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager

from capability_runtime.journal.streaming import DeltaBuffer
from capability_runtime.protocol.events import Event, Live
from capability_runtime.protocol.store import Feed, RunInfo, Store, broadcasting

POLL_S = 0.05
QUIET_S = 1.0
"""How often to look even though a feed has said nothing. A lease ends without a word."""
_SLOWEST_POLL_S = 0.25
_PAGE = 1000


class _Polling:
    """The feed of a store that has none. It looks less often as time goes by."""

    def __init__(self) -> None:
        self._pause_s = POLL_S

    async def wait(self, timeout_s: float) -> None:
        await asyncio.sleep(min(self._pause_s, timeout_s))
        self._pause_s = min(self._pause_s * 1.05, _SLOWEST_POLL_S)

    async def live(self) -> list[tuple[int, Live]]:
        return []


@asynccontextmanager
async def subscribe(store: Store, run_id: str) -> AsyncIterator[Feed]:
    if source := broadcasting(store):
        async with source.feed(run_id) as feed:
            yield feed
    else:
        yield _Polling()


class Reader:
    def __init__(self, store: Store, feed: Feed, run_id: str, after: int) -> None:
        self.after = after
        self._store, self._feed, self._run_id = store, feed, run_id
        self._deltas: deque[tuple[int, Live]] | None = None

    async def read(self, run: RunInfo) -> AsyncGenerator[Event]:
        """A page of the events that it had then, with live ones in their places.

        Only one, so that a slow reader's caller gets to see that the run is still the same.
        """
        if self._deltas is None:
            self._deltas = deque(await self._opening(await self._feed.live()))
        else:
            self._deltas += await self._feed.live()
        count = min(_PAGE, run.last_seq - self.after)
        page = deque(await self._store.read(self._run_id, self.after, count) if count > 0 else ())
        while True:
            if self._deltas and self._deltas[0][0] <= self.after:
                yield self._deltas.popleft()[1]
            elif page:
                self.after += 1
                yield page.popleft()
            else:
                return

    async def _opening(self, deltas: list[tuple[int, Live]]) -> list[tuple[int, Live]]:
        """Of the deltas that the watcher may have had, send again only those of open turns."""
        old = deque(delta for delta in deltas if delta[0] <= self.after)
        if not old:
            return deltas
        streaming, first, new = DeltaBuffer(), old[0][0], deltas[len(old) :]
        for event in await self._store.read(self._run_id, first, self.after - first):
            while old and old[0][0] < (event.seq or 0):
                streaming.add(*old.popleft())
            streaming.end(event)
        for delta in old:
            streaming.add(*delta)
        return streaming.replay_since(self.after, self._run_id, time.time()) + new
