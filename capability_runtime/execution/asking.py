"""Questions and timers, and the failure that a person's "no" to any wait becomes."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

from capability_runtime.errors import ErrorCode
from capability_runtime.execution.causes import DENIED
from capability_runtime.protocol.events import WaitAnswered, WaitOpened
from capability_runtime.specs.paths import DecisionKey
from capability_runtime.specs.results import SUCCESS, CapabilityResult
from capability_runtime.specs.values import JsonObject, canonical, digest

if TYPE_CHECKING:
    from capability_runtime.execution.context import Context


def denial(answer: WaitAnswered, code: ErrorCode, message: str) -> CapabilityResult:
    result = CapabilityResult.failure(answer.path, code, message)
    result.causes = (DecisionKey(answer.path, DENIED + answer.id).cause,)
    return result


def by_whom(answer: WaitAnswered) -> str:
    return f" by {answer.by}" if answer.by else ""


async def ask(
    context: Context, prompt: str, schema: JsonObject, expires_s: float | None = None
) -> CapabilityResult:
    about, due_at = digest(canonical([prompt, schema])), expires_s and time.time() + expires_s
    wait = WaitOpened(context.path, "", "question", prompt, about, schema=schema, due_at=due_at)
    answer = await context.run.waits.settle(wait)
    if isinstance(answer, CapabilityResult):
        return answer
    if not answer.expired:
        return CapabilityResult(SUCCESS, answer.value, metadata={"by": answer.by})
    result = context.fail(ErrorCode.TIMEOUT, "the question expired before anyone answered it")
    result.causes = (DecisionKey(context.path, f"expired:{answer.id}").cause,)
    return result


async def sleep(context: Context, about: str, due_at: float, prompt: str) -> CapabilityResult:
    """A timer that is already open for `about` keeps the time that it was given then."""
    wait = WaitOpened(context.path, "", "timer", prompt, about, due_at=due_at)
    answer = await context.run.waits.settle(wait)
    return answer if isinstance(answer, CapabilityResult) else CapabilityResult()
