"""A run keeps the `trajectory_dir` that it began with, whichever process goes on with it."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from functools import cache, partial
from pathlib import Path

from capability_runtime.errors import StoreError
from capability_runtime.execution.plugins import Plugin
from capability_runtime.execution.run import Run
from capability_runtime.protocol.events import Event, RunFinished, RunPinned


def _recorder(folder: Path) -> Plugin:
    from capability_runtime.services.recording.recorder import Recorder  # only if hosts record

    return Recorder(folder)


class Recorders(Plugin):
    """Gives each run to the recorder of its own folder. `folder` is the runtime's default."""

    def __init__(self, folder: Path | None) -> None:
        self._folder, self._recorder = folder, cache(_recorder)
        self._writing: dict[str, asyncio.Event] = {}

    def _of(self, run: Run) -> Plugin | None:
        folder = run.state.settings["trajectory_dir"] or self._folder
        return self._recorder(Path(folder)) if folder else None

    def watches(self, run: Run) -> bool:
        """Return whether the run has a folder for its trajectories."""
        return self._of(run) is not None

    async def watch(self, run: Run, past: Sequence[Event], events: AsyncIterator[Event]) -> None:
        """Record the run, and remove its files again if it was deleted meanwhile."""
        if not (recorder := self._of(run)):
            return
        written = self._writing[run.id] = asyncio.Event()
        try:
            await recorder.watch(run, past, events)
        finally:
            written.set()
            if self._writing.get(run.id) is written:
                del self._writing[run.id]
        # Another process may have deleted the run while its last files were being written here.
        if run.env.store.durable and not await run.env.store.get(run.id):
            await self.remove(run.journal.events)

    async def before_finish(self, run: Run, last: RunFinished) -> None:
        """Write the run's files before its end is stored."""
        if recorder := self._of(run):
            await recorder.before_finish(run, last)

    def folders_of(self, events: Iterable[Event]) -> set[Path]:
        """Return the folders in which a run with these events may have trajectories."""
        pinned = (event.settings or {} for event in events if isinstance(event, RunPinned))
        folders = [self._folder, *(settings.get("trajectory_dir") for settings in pinned)]
        return {Path(folder) for folder in folders if folder}

    async def remove(self, events: Sequence[Event]) -> None:
        """Remove the trajectories of the run that has these events. Raises `StoreError`."""
        if written := self._writing.get(events[0].run_id):
            await written.wait()
        for folder in self.folders_of(events):
            from capability_runtime.services.recording.recorder import remove_trajectories

            await _remove_from(folder, partial(remove_trajectories, events))

    async def erase(self, owner: str | None, folders: set[Path]) -> None:
        """Remove an owner's trajectories, also those whose runs are gone. Raises `StoreError`."""
        for folder in folders | self.folders_of([]):
            from capability_runtime.services.recording.folder import remove_all_of

            await _remove_from(folder, partial(remove_all_of, owner))


async def _remove_from(folder: Path, remove: Callable[[Path], None]) -> None:
    try:
        await asyncio.to_thread(remove, folder)
    except OSError as error:
        raise StoreError(
            f"cannot remove trajectories from {folder}: {error.strerror or error}; "
            "check its permissions, and try again"
        ) from error
