"""A run keeps the `trajectory_dir` that it began with, whichever process goes on with it."""

from collections.abc import AsyncIterator, Sequence
from functools import cache
from pathlib import Path

from capability_runtime.execution.run import Run
from capability_runtime.execution.service import Service
from capability_runtime.protocol.events import Event


def _recorder(folder: Path) -> Service:
    from capability_runtime.services.recording.recorder import Recorder  # only if hosts record

    return Recorder(folder)


class Recorders(Service):
    def __init__(self, folder: Path | None) -> None:
        self._folder, self._recorder = folder, cache(_recorder)

    def _of(self, run: Run) -> Service | None:
        folder = run.ledger.settings["trajectory_dir"] or self._folder
        return self._recorder(Path(folder)) if folder else None

    def watches(self, run: Run) -> bool:
        recorder = self._of(run)
        return recorder is not None and recorder.watches(run)

    async def watch(self, run: Run, past: Sequence[Event], events: AsyncIterator[Event]) -> None:
        if recorder := self._of(run):
            await recorder.watch(run, past, events)
