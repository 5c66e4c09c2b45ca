"""Turns at a session within one process, whatever thread and event loop each comes from."""

import asyncio
import threading
from collections import deque
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress

from capability_runtime.os_fork import after_fork
from capability_runtime.protocol.sessions import SessionKey


class Queues:
    """First come, first served. A session that nobody wants costs no memory."""

    def __init__(self) -> None:
        self._reset_locks()
        after_fork(self._reset_locks)

    def _reset_locks(self) -> None:
        self._queues: dict[SessionKey, deque[Future[None]]] = {}
        self._changing = threading.Lock()

    async def enter(self, key: SessionKey) -> None:
        turn: Future[None] = Future()
        with self._changing:
            queue = self._queues.setdefault(key, deque())
            queue.append(turn)
            if len(queue) == 1:
                return
        try:
            await asyncio.wrap_future(turn)
        except BaseException:
            self._remove(key, turn)
            raise

    def leave(self, key: SessionKey) -> None:
        self._remove(key, self._queues[key][0])

    def _remove(self, key: SessionKey, turn: Future[None]) -> None:
        with self._changing:
            queue = self._queues[key]
            was_first = queue[0] is turn
            queue.remove(turn)
            if not queue:
                del self._queues[key]
            elif was_first:
                with suppress(InvalidStateError):  # it was cancelled, and will pass the turn on
                    queue[0].set_result(None)
