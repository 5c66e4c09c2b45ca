"""Holds a run to its budget. What has been spent is derived from the journal."""

import asyncio

from capability_runtime.errors import BudgetExceededError
from capability_runtime.journal.writer import Journal


class BudgetTracker:
    def __init__(self, journal: Journal) -> None:
        self._journal, self._state = journal, journal.state
        self.limits: dict[str, float] = journal.state.decision("budget", {})
        self._model_calls_under_way = 0
        self._model_call_ended: asyncio.Event | None = None

    def exclude_queue_time(self, seconds: float) -> None:
        """Leave out time that the run spent in a queue, such as that of a busy session."""
        if "seconds" in self.limits and seconds > 0.01:
            total = self._state.decision("queued", 0) + seconds
            self._journal.decide(self._state.started.path, "queued", total)

    def check_time(self) -> BudgetExceededError | None:
        return self._exceeded(seconds=self._seconds()) if "seconds" in self.limits else None

    async def begin_model_call(self) -> BudgetExceededError | None:
        """Return an error if the model may not be asked. Otherwise `end_model_call` must follow."""
        while self.limits and (error := self._check_all()):
            if not self._model_calls_under_way:
                return error
            # Calls that are under way have been paid for, so they end before the run does.
            self._model_call_ended = self._model_call_ended or asyncio.Event()
            await self._model_call_ended.wait()
        self._model_calls_under_way += 1
        return None

    def end_model_call(self) -> None:
        self._model_calls_under_way -= 1
        if self._model_call_ended:
            self._model_call_ended.set()
            self._model_call_ended.clear()

    def _seconds(self) -> float:
        return self._state.active_s(self._journal.now()) - float(self._state.decision("queued", 0))

    def _check_all(self) -> BudgetExceededError | None:
        usage = self._state.usage + self._state.estimated
        return self._exceeded(
            model_calls=usage.model_calls + self._model_calls_under_way,
            tokens=usage.total_tokens or 0,
            cost=usage.cost or 0,
            seconds=self._seconds(),
        )

    def _exceeded(self, **spent: float) -> BudgetExceededError | None:
        for name, amount in spent.items():
            if name in self.limits and amount >= self.limits[name]:
                return BudgetExceededError(
                    f"the budget of {name}={self.limits[name]:g} is used up ({amount:g} so far); "
                    "resume the run with a larger one"
                )
        return None
