"""Things that tools keep between calls, such as processes and connections."""

from typing import TypeVar, cast

from capability_runtime.os_fork import after_fork, leave_to_parent


class Resource:
    """One of each kind is made on first use, and serves all the runs of a runtime."""

    async def end_run(self, run_id: str) -> None:
        """That run has ended for good, as opposed to parking."""

    async def aclose(self) -> None:
        """The runtime is closing."""


R = TypeVar("R", bound=Resource)


class Resources:
    def __init__(self) -> None:
        self._made: dict[type[Resource], Resource] = {}
        after_fork(self._forget_parent)

    def _forget_parent(self) -> None:
        leave_to_parent(self._made)
        self._made = {}

    def get(self, kind: type[R]) -> R:
        if kind not in self._made:
            self._made[kind] = kind()
        return cast(R, self._made[kind])

    async def end_run(self, run_id: str) -> None:
        for resource in list(self._made.values()):
            await resource.end_run(run_id)

    async def aclose(self) -> None:
        made, self._made = self._made, {}
        for resource in made.values():
            await resource.aclose()
