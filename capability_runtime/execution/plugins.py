"""How recording, sessions and skills take part in a run without being part of it."""

from __future__ import annotations

from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from capability_runtime.journal.writer import Journal
from capability_runtime.protocol.events import Event, RunFinished
from capability_runtime.specs.capabilities import AgentSpec
from capability_runtime.specs.values import JsonObject

if TYPE_CHECKING:
    from capability_runtime.execution.context import Context
    from capability_runtime.execution.run import Run


@dataclass(frozen=True, slots=True)
class AgentAdditions:
    """What a service adds to one agent call. It must be the same each time the call is walked."""

    history: Sequence[JsonObject] = ()
    """Earlier messages. The service keeps them, so the journal does not."""
    note: str = ""
    """Goes after the prompt, in the user's message."""
    tools: Sequence[str] = ()


class Plugin:
    """`watch` and `admit` are called once for each stretch of a run that is driven here."""

    def before_enqueue(self, journal: Journal) -> None:
        """The run is about to go to a worker. What only this process knows can be added."""

    def watches(self, run: Run) -> bool:
        """Whether this run needs `watch`. One that no service watches costs no task."""
        return False

    async def watch(self, run: Run, past: Sequence[Event], events: AsyncIterator[Event]) -> None:
        """Runs in a task of its own, which the result waits for. What it raises is only logged."""

    async def before_run(self, run: Run) -> None:
        """The walk begins when this returns. It can be cancelled; a `RunError` fails the run."""

    async def before_finish(self, run: Run, last: RunFinished) -> None:
        """`last` is about to be stored. If the process dies first, this is called again."""

    async def prepare_agent(self, agent: AgentSpec, context: Context) -> AgentAdditions | None:
        """A choice that could change is first made a decision, with `run.decide`."""
        return None
