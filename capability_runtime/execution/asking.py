"""The waits that a run opens: approvals, questions, doubts and timers."""

from __future__ import annotations

import time
from collections.abc import Iterable
from typing import TYPE_CHECKING

from capability_runtime.errors import ErrorCode
from capability_runtime.protocol.events import CallStarted, WaitAnswered, WaitOpened
from capability_runtime.registry.capability import Capability
from capability_runtime.specs.results import SUCCESS, CapabilityResult
from capability_runtime.specs.values import JsonObject, brief, canonical, digest

if TYPE_CHECKING:
    from capability_runtime.execution.context import Context
    from capability_runtime.execution.run import Run

_DENIED = "#denied:"


def was_denied(causes: Iterable[str]) -> bool:
    """Whether a person's "no" is behind a failure. Only `resume` asks them again, never `retry`."""
    return any(_DENIED in cause for cause in causes)


def _denial(answer: WaitAnswered, code: ErrorCode, message: str) -> CapabilityResult:
    result = CapabilityResult.failure(answer.path, code, message)
    result.causes = (f"{answer.path}{_DENIED}{answer.id}",)
    return result


def _by(answer: WaitAnswered) -> str:
    return f" by {answer.by}" if answer.by else ""


async def approve(run: Run, capability: Capability, call: CallStarted) -> CapabilityResult:
    """On success, the output is the input to go on with. The answer holds for this call alone."""
    shown = capability.input.with_defaults(call.input) if capability.input else call.input
    prompt = f"Allow {capability.id} with {brief(shown, 300)}?"
    schema = capability.input.json if capability.input else None
    wait = WaitOpened(call.path, "", "approval", prompt, call.hash, shown, capability.id, schema)
    wait.approver = capability.spec.approver
    answer = await run.waits.settle(wait)
    if isinstance(answer, CapabilityResult):
        return answer
    verdict = answer.value if isinstance(answer.value, dict) else {"approved": answer.value}
    if verdict["approved"]:
        return CapabilityResult(SUCCESS, verdict.get("input", call.input))
    reason = f": {verdict['reason']}" if verdict.get("reason") else ""
    return _denial(
        answer, ErrorCode.APPROVAL_DENIED, f"{capability.id} was denied{_by(answer)}{reason}"
    )


async def resolve_doubt(
    run: Run, capability: Capability | None, call: CallStarted
) -> CapabilityResult | None:
    """Asks about an earlier call that was cut off. `None` means that it may run again."""
    prompt = (
        f"{call.capability} was interrupted and may or may not have taken effect. "
        'Answer "retry" to run it again, "fail" to give up, or {"output": …} if it did its work.'
    )
    schema = capability.output.json if capability and capability.output else None
    wait = WaitOpened(
        call.path, "", "in_doubt", prompt, str(call.seq), call.input, call.capability, schema
    )
    wait.approver = capability.spec.approver if capability else "operator"
    answer = await run.waits.settle(wait)
    if isinstance(answer, CapabilityResult):
        return answer
    if answer.value == "retry":
        return None
    if answer.value == "fail":
        message = f"{call.capability} was interrupted, and then given up{_by(answer)}"
        return _denial(answer, ErrorCode.FUNCTION_ERROR, message)
    return CapabilityResult(
        SUCCESS, answer.value["output"], metadata={"output_given_by": answer.by}
    )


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
    result.causes = (f"{context.path}#expired:{answer.id}",)
    return result


async def sleep(context: Context, about: str, due_at: float, prompt: str) -> CapabilityResult:
    """A timer that is already open for `about` keeps the time that it was given then."""
    wait = WaitOpened(context.path, "", "timer", prompt, about, due_at=due_at)
    answer = await context.run.waits.settle(wait)
    return answer if isinstance(answer, CapabilityResult) else CapabilityResult()
