"""The Temporal workflow of one run. Open histories depend on its names and order of steps."""

from contextlib import suppress
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy

WORKFLOW, ADVANCE, WAKE = "caprt.run", "caprt.advance", "wake"

ROUNDS = 100
_LONGEST = timedelta(days=3650)
_RETRY = RetryPolicy(maximum_interval=timedelta(seconds=10))


@workflow.defn(name=WORKFLOW, sandboxed=False)
class RunWorkflow:
    """Advances a run, and ends when the run does or when it parks with no deadline.

    An answer then starts another workflow, so a wait for a person costs Temporal nothing.
    """

    def __init__(self) -> None:
        self._is_woken = False

    @workflow.signal(name=WAKE)
    def wake(self) -> None:
        self._is_woken = True

    @workflow.run
    async def run(self, run_id: str, heartbeat_s: float) -> None:
        for _ in range(ROUNDS):
            self._is_woken = False
            wait_s: float | None = await workflow.execute_activity(
                ADVANCE,
                run_id,
                start_to_close_timeout=_LONGEST,
                heartbeat_timeout=timedelta(seconds=heartbeat_s),
                retry_policy=_RETRY,
            )
            if wait_s is None and not self._is_woken:
                return
            if wait_s:
                with suppress(TimeoutError):
                    timeout = min(wait_s, _LONGEST.total_seconds())
                    await workflow.wait_condition(lambda: self._is_woken, timeout=timeout)
            if workflow.info().is_continue_as_new_suggested():
                break
        # The next begins by advancing, so a wake-up that came meanwhile needs no passing on.
        workflow.continue_as_new(args=[run_id, heartbeat_s])
