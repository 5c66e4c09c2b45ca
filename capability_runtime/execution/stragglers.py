"""Attempts that outlive their call: a sync function's thread, or a command whose host was killed.

Each holds a lock on a file while it lives, so a retry in any process of this machine can wait.
"""

import asyncio
import os
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import anyio

from capability_runtime.execution.cancellation import timeouts_paused
from capability_runtime.journal import SQLiteStore
from capability_runtime.journal.writer import Journal
from capability_runtime.log import log
from capability_runtime.os_fork import after_fork
from capability_runtime.protocol.events import CallStarted, WaitOpened
from capability_runtime.protocol.store import Mail, Store
from capability_runtime.specs.results import SUCCESS, CapabilityResult
from capability_runtime.specs.values import canonical, digest

if _HAS_LOCKS := sys.platform != "win32":
    import fcntl

OUTCOME_UNKNOWN = "outcome_unknown"
"""In the metadata of a failure that came of `OutcomeUnknownError`."""

_POLL_S = 0.02
_RESULTS_KEPT = 1000


@dataclass(slots=True)
class Straggler:
    """The thread of a call that was cut short."""

    intent: CallStarted
    loop: asyncio.AbstractEventLoop
    has_ended: bool = False
    result: CapabilityResult | None = None

    def answer_to(self, wait: WaitOpened) -> Mail | None:
        """Return its real result, as the answer to the doubt about it."""
        if not self.result or (wait.kind, wait.about) != ("in_doubt", str(self.intent.seq)):
            return None
        failure = {"error": self.result.error, "error_code": str(self.result.error_code)}
        value = {"output": self.result.output} if self.result.status is SUCCESS else failure
        return Mail(wait.run_id, wait.id, value, "its own thread")


class Stragglers:
    """The attempts that all runs of one runtime have left behind."""

    def __init__(self, store: Store, on_result: Callable[[Straggler], object]) -> None:
        """`on_result` is called in a thread that ends with a result that a run may wait for."""
        folder = f"{store.path}-holders" if isinstance(store, SQLiteStore) else None
        self._folder = (
            Path(folder or tempfile.gettempdir()) if store.durable and _HAS_LOCKS else None
        )
        self._on_result = on_result
        self._threads: dict[str, Straggler] = {}
        after_fork(self._forget_threads)

    def add(
        self,
        journal: Journal,
        intent: CallStarted,
        thread: Future[object],
        result: Callable[[], CapabilityResult],
    ) -> None:
        """Keep track of a thread. `result` turns what it returns into the result of its call."""
        ended = [key for key, other in self._threads.copy().items() if other.has_ended]
        for old in ended[:-_RESULTS_KEPT]:
            self._threads.pop(old, None)
        straggler, locked = Straggler(intent, asyncio.get_running_loop()), ExitStack()
        self._threads[_key(journal, intent.path)], loop_thread = straggler, threading.get_ident()
        locked.enter_context(self.running(journal, intent.path))

        def end(_: object) -> None:
            with locked:
                try:
                    late = result() if intent.effect == "once" else None
                    straggler.result = None if late and OUTCOME_UNKNOWN in late.metadata else late
                finally:
                    straggler.has_ended = True
            # One that had ended already is found when the doubt is opened.
            if straggler.result and threading.get_ident() != loop_thread:
                self._on_result(straggler)

        thread.add_done_callback(end)

    def find(self, journal: Journal, path: str, seq: int | None) -> Straggler | None:
        """Return the thread that the attempt with this `seq` left behind."""
        found = self._threads.get(_key(journal, path)) if self._threads else None
        return found if found and found.intent.seq == seq else None

    def is_running(self, journal: Journal, path: str) -> bool:
        """Whether an earlier attempt at this path is alive in any process of this machine."""
        key = _key(journal, path)
        if (thread := self._threads.get(key)) and not thread.has_ended:
            return True
        if self._folder:
            with suppress(FileNotFoundError), (self._folder / key).open("rb") as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    return True
                os.unlink(file.name)
        return False

    async def wait_for(self, journal: Journal, path: str, patience_s: float) -> None:
        """Return once no earlier attempt is alive. Timeouts are paused for `patience_s`."""

        async def poll() -> None:
            while self.is_running(journal, path):
                await anyio.sleep(_POLL_S)

        with timeouts_paused(), anyio.move_on_after(patience_s):
            await poll()
            return
        log("warning", "call.waits_for_earlier_attempt", run_id=journal.run_id, path=path)
        await poll()

    @contextmanager
    def running(self, journal: Journal, path: str) -> Iterator[tuple[int, ...]]:
        """Mark an attempt as alive. A program that inherits the descriptors keeps it marked."""
        if not self._folder:
            yield ()
            return
        file = self._folder / _key(journal, path)
        descriptor = os.open(file, os.O_CREAT | os.O_RDWR | os.O_NOFOLLOW, 0o600)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_SH)
            yield (descriptor,)
        finally:
            file.unlink(missing_ok=True)
            os.close(descriptor)

    def _forget_threads(self) -> None:
        self._threads = {}


def _key(journal: Journal, path: str) -> str:
    return "caprt-call-" + digest(canonical([journal.run_id, journal.state.started.ts, path]))
