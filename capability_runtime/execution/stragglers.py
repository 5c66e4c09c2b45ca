"""Attempts that outlive their call: a sync function's thread, or a command whose host was killed.

Each holds a lock on a file while it lives, so a retry in any process of this machine can wait.
"""

from __future__ import annotations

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
from typing import TYPE_CHECKING

import anyio

from capability_runtime.execution.interrupts import clocks_paused
from capability_runtime.journal import SQLiteStore
from capability_runtime.log import log
from capability_runtime.os_fork import after_fork
from capability_runtime.protocol.events import CallStarted, WaitOpened
from capability_runtime.protocol.store import Mail
from capability_runtime.specs.results import SUCCESS, CapabilityResult
from capability_runtime.specs.values import canonical, digest

if sys.platform != "win32":
    import fcntl

if TYPE_CHECKING:
    from capability_runtime.execution.run import Run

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
        """Its real result, as the answer to the doubt about it."""
        if not self.result or (wait.kind, wait.about) != ("in_doubt", str(self.intent.seq)):
            return None
        failure = {"error": self.result.error, "error_code": str(self.result.error_code)}
        value = {"output": self.result.output} if self.result.status is SUCCESS else failure
        return Mail(wait.run_id, wait.id, value, "its own thread")


class Stragglers:
    def __init__(self) -> None:
        self.on_result: Callable[[Straggler], object] | None = None
        """Called in a thread that has ended with a result that a run may be waiting for."""
        self._forget()
        after_fork(self._forget)

    def _forget(self) -> None:
        self._threads: dict[str, Straggler] = {}

    def add(
        self,
        run: Run,
        intent: CallStarted,
        thread: Future[object],
        result: Callable[[], CapabilityResult],
    ) -> None:
        key, locked = _key(run, intent.path), ExitStack()
        ended = [key for key, other in self._threads.copy().items() if other.has_ended]
        for old in ended[:-_RESULTS_KEPT]:
            self._threads.pop(old, None)
        straggler = self._threads[key] = Straggler(intent, asyncio.get_running_loop())
        locked.enter_context(running(run, intent.path))

        def end(_: object) -> None:
            with locked:
                try:
                    if (
                        intent.effect == "once"
                        and OUTCOME_UNKNOWN not in (late := result()).metadata
                    ):
                        straggler.result = late
                finally:
                    straggler.has_ended = True
            # One that had ended already is found when the doubt is opened.
            if straggler.result and self.on_result and threading.get_ident() != run.thread:
                self.on_result(straggler)

        thread.add_done_callback(end)

    def at(self, run: Run, path: str) -> Straggler | None:
        return self._threads.get(_key(run, path)) if self._threads else None

    def find(self, run: Run, intent: CallStarted) -> Straggler | None:
        """The thread that this very attempt left behind."""
        found = self.at(run, intent.path)
        return found if found and found.intent.seq == intent.seq else None

    def result_of(self, run: Run, intent: CallStarted) -> CapabilityResult | None:
        found = self.find(run, intent)
        return found.result if found else None

    def is_running(self, run: Run, path: str) -> bool:
        """Whether an earlier attempt at this path is alive in any process of this machine."""
        if (thread := self.at(run, path)) and not thread.has_ended:
            return True
        return run.is_durable and _is_locked(_lock_file(run, path))

    async def wait_for(self, run: Run, path: str) -> None:
        """Returns once no earlier attempt is alive. For `lease_s` that costs a timeout nothing."""
        if not self.is_running(run, path):
            return
        with clocks_paused(), anyio.move_on_after(run.config.lease_s):
            await self._poll(run, path)
            return
        log("warning", "call.waits_for_earlier_attempt", run_id=run.id, path=path)
        await self._poll(run, path)

    async def _poll(self, run: Run, path: str) -> None:
        while self.is_running(run, path):
            await anyio.sleep(_POLL_S)


@contextmanager
def running(run: Run, path: str) -> Iterator[tuple[int, ...]]:
    """Marks an attempt as alive. A program that inherits the descriptors keeps it so if we die."""
    if sys.platform == "win32" or not run.is_durable:
        yield ()
        return
    file = _lock_file(run, path)
    descriptor = os.open(file, os.O_CREAT | os.O_RDWR | os.O_NOFOLLOW, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH)
        yield (descriptor,)
    finally:
        file.unlink(missing_ok=True)
        os.close(descriptor)


def _is_locked(file: Path) -> bool:
    if sys.platform != "win32":
        with suppress(FileNotFoundError), file.open("rb") as opened:
            try:
                fcntl.flock(opened, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
            file.unlink()
    return False


def _key(run: Run, path: str) -> str:
    return digest(canonical([run.id, run.state.started.ts, path]))


def _lock_file(run: Run, path: str) -> Path:
    store = run.env.store
    folder = f"{store.path}-holders" if isinstance(store, SQLiteStore) else tempfile.gettempdir()
    return Path(folder) / f"caprt-call-{_key(run, path)}"
