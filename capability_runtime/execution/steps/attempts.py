"""`retry` and `timeout_s`, which any step may have."""

import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import TypeAlias

from capability_runtime.errors import ErrorCode
from capability_runtime.execution.asking import sleep
from capability_runtime.execution.causes import was_denied
from capability_runtime.execution.context import Context
from capability_runtime.execution.doubts import has_new_doubts, resolve_doubts_within
from capability_runtime.execution.interrupts import Timeout, read_back
from capability_runtime.protocol.events import StepRetrying
from capability_runtime.specs.paths import DecisionKey
from capability_runtime.specs.results import FAILED, PENDING, SUCCESS, CapabilityResult
from capability_runtime.specs.steps import Retry

Attempt: TypeAlias = Callable[[Context], Awaitable[CapabilityResult]]

MAX_DELAY_S = 365 * 24 * 3600


async def with_retries(retry: Retry, attempt: Attempt, context: Context) -> CapabilityResult:
    """Attempts share their paths. Each forgets only what made the last one fail."""
    run, path = context.run, context.path
    # A recording holds a step's last attempt, so a test starts there if today's rule allows it.
    then = run.pinned.recording and run.pinned.recording.retries.get(path)
    if then and path not in run.state.retries and _allows(retry, then["attempt"], then["after"]):
        run.journal.add(StepRetrying(path, then["attempt"], None, then["after"], []))
    while True:
        last = run.state.retries.get(path)
        if last and last.until:
            prompt = f"Wait before attempt {last.attempt}."
            backoff = await sleep(context, f"retry {last.until}", last.until, prompt)
            if backoff.status is PENDING:
                return backoff
        result, tried = await attempt(context.at(path)), last.attempt if last else 1
        if result.status is not FAILED:
            return result
        if not _allows(retry, tried + 1, result.error_code) or was_denied(result.causes):
            return replace(result, causes=tuple(dict.fromkeys((*result.causes, path))))
        await run.checkpoint()
        delay_s = min(retry.delay_s * min(retry.backoff, 1e6) ** min(tried - 1, 50), MAX_DELAY_S)
        until = time.time() + delay_s if delay_s else None
        run.journal.add(
            StepRetrying(
                path,
                tried + 1,
                result.error,
                result.error_code and result.error_code.value,
                list(result.causes),
                until,
            )
        )


def _allows(retry: Retry, attempt: int, after: str | None) -> bool:
    return attempt <= retry.attempts and (retry.codes is None or after in retry.codes)


async def with_timeout(limit_s: float, attempt: Attempt, context: Context) -> CapabilityResult:
    """The time that an attempt has used is journalled when it waits, so parking uses none."""
    run, path = context.run, context.path
    key = DecisionKey(path, "spent")
    spent_s, result = run.state.decisions.get(key, 0), None
    timeout = Timeout(limit_s - spent_s, run.config.grace_s, run.journal)
    if spent_s < limit_s:
        ended, playback = run.state.ended.get(("step", path)), run.pinned.recording
        if (ended and ended.status != "cancelled") or (playback and playback.is_sealed):
            result = await attempt(context)  # it ended in time, and is only being read back
        else:
            result = await _timed(timeout, limit_s, attempt, context)
    if result is None and run.state.decisions.get((path, "overdue")):
        result = await _once_outcomes_are_known(limit_s, attempt, context)
    if result is None:
        run.spans.cut(path, inclusive=True)
        result = context.fail(ErrorCode.TIMEOUT, f"it took longer than timeout_s ({limit_s:g})")
        if timeout.fired:
            result.causes += tuple(run.spans.failures_since(timeout.fired_after, path))
    return (
        replace(result, causes=(*result.causes, key.cause)) if result.status is FAILED else result
    )


async def _timed(
    timeout: Timeout, limit_s: float, attempt: Attempt, context: Context
) -> CapabilityResult | None:
    run, path, result = context.run, context.path, None
    try:
        with timeout:
            timeout.go()
            result = await attempt(context)
    finally:
        timeout.pause()
    if result and result.status is SUCCESS:  # be it only within its grace: the work is done
        return result
    if timeout.fired:
        run.decide(path, "spent", limit_s)
        run.spans.cut(path, inclusive=True)
        if has_new_doubts(run, path) or (path, "overdue") in run.state.decisions:
            run.decide(path, "overdue", has_new_doubts(run, path))
        return None
    if result and result.status is PENDING:
        run.decide(path, "spent", limit_s - max(timeout.left_s, 1e-6))
    return result


async def _once_outcomes_are_known(
    limit_s: float, attempt: Attempt, context: Context
) -> CapabilityResult | None:
    """The time ran out in the middle of a call that may have taken effect, so that is asked.

    If the step then has nothing left to do, it has not failed. `None` means that it has timed out.
    """
    run, path = context.run, context.path
    verdict = await resolve_doubts_within(run, path)
    if isinstance(verdict, CapabilityResult):
        return verdict
    if verdict:  # a person wants the call to run again, which takes a new clock
        run.decide(path, "spent", 0)
        return await with_timeout(limit_s, attempt, context)
    if not (result := await read_back(run, partial(attempt, context.at(path)))):
        run.decide(path, "overdue", False)
    return result
