"""Holds a run to its budget. What has been spent is derived from the journal."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING

from capability_runtime.errors import BudgetExceededError

if TYPE_CHECKING:
    from capability_runtime.execution.run import Run


class Spending:
    def __init__(self, run: Run) -> None:
        self._run = run
        self.budget: dict[str, float] = run.state.decision("budget", {})
        self._asking = 0
        self._answered: asyncio.Event | None = None

    def excuse(self, seconds: float) -> None:
        """Time in a queue, such as a busy session's, is not the run's own."""
        run, path = self._run, self._run.state.started.path
        if "seconds" in self.budget and seconds > 0.01:
            run.decide(path, "queued", run.state.decisions.get((path, "queued"), 0) + seconds)

    def _seconds(self) -> float:
        state = self._run.state
        queued_s: float = state.decision("queued", 0)
        return state.active_s(self._run.journal.now()) - queued_s

    def check_time(self, path: str) -> None:
        if "seconds" in self.budget:
            self._stop_at({"seconds": self._seconds()}, path)

    async def begin_turn(self, path: str) -> None:
        """Returns if the model may be asked. `end_turn` must follow."""
        while self.budget:
            # Calls that are under way have been paid for, so they end before the run does.
            if not (self._asking and self._exhausted(self._spent())):
                self._stop_at(self._spent(), path)
                break
            self._answered = self._answered or asyncio.Event()
            await self._answered.wait()
        self._asking += 1

    def end_turn(self) -> None:
        self._asking -= 1
        if self._answered:
            self._answered.set()
            self._answered.clear()

    def _spent(self) -> dict[str, float]:
        usage = self._run.state.usage + self._run.state.estimated
        return {
            "model_calls": usage.model_calls + self._asking,
            "tokens": usage.total_tokens or 0,
            "cost": usage.cost or 0,
            "seconds": self._seconds(),
        }

    def _exhausted(self, spent: dict[str, float]) -> str | None:
        return next(
            (key for key in spent if key in self.budget and spent[key] >= self.budget[key]), None
        )

    def _stop_at(self, spent: dict[str, float], path: str) -> None:
        if key := self._exhausted(spent):
            message = (
                f"the budget of {key}={self.budget[key]:g} is used up ({spent[key]:g} so far); "
                "resume the run with a larger one"
            )
            raise self._run.halt(BudgetExceededError(message), path)
