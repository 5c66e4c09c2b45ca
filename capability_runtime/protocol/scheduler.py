"""Where a run is driven, when that is not the process that starts it."""

from typing import Protocol, runtime_checkable


@runtime_checkable
class Scheduler(Protocol):
    """Gets workers to call `Runtime.advance`. Only ids pass through it; the store has the truth.

    So a call too many does no harm, and one that is lost is made up for by `Runtime.recover`.
    """

    @property
    def queue(self) -> str:
        """The workers that new runs go to. A run stays with those that it began on."""

    async def connect(self) -> None:
        """Comes before anything is stored. Raises `StoreError` if it has never been reached."""

    async def schedule(self, run_id: str, queue: str) -> bool:
        """Has the run advanced now, and again whenever `advance` says. Raises `StoreError`.

        False if it had that run in hand already.
        """
