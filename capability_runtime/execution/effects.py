"""Intent, then outcome: the protocol around everything that reaches outside the run."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, TypeAlias

import anyio
from anyio.lowlevel import checkpoint_if_cancelled

from capability_runtime.errors import DivergedError, ErrorCode
from capability_runtime.execution.asking import resolve_doubt
from capability_runtime.execution.interrupts import lower_shield, raise_shield
from capability_runtime.execution.spans import call_ending, result_from
from capability_runtime.protocol.events import CallStarted, ModelStarted
from capability_runtime.registry.capability import Capability
from capability_runtime.specs.paths import is_beneath
from capability_runtime.specs.results import CANCELLED, PENDING, SUCCESS, CapabilityResult
from capability_runtime.specs.values import brief

if TYPE_CHECKING:
    from capability_runtime.execution.run import Run

Outcome: TypeAlias = tuple[CapabilityResult, str | None]
"""A result, and the traceback if it came of an exception."""


def recall(run: Run, intent: CallStarted | ModelStarted) -> CapabilityResult | None:
    """The recorded result of this very effect. Another one at its path ends the run."""
    effect = run.ledger.effects.get(intent.path)
    if effect is None or effect.outcome is None or not effect.is_settled:
        return None
    if effect.intent.hash == intent.hash:
        return result_from(effect.outcome)
    if run.ledger.may_differ(effect):
        return None
    message = (
        f"the journal has {_words(effect.intent)} here, but the run now wants {_words(intent)}; "
        "give each call a path of its own, or resume with `latest` to run it again"
    )
    raise run.halt(DivergedError(message), intent.path)


def _words(intent: CallStarted | ModelStarted) -> str:
    if isinstance(intent, CallStarted):
        return f"{intent.capability} with {brief(intent.input, 200)}"
    return f"the model request {intent.hash[:8]}"


async def secure(run: Run) -> None:
    """Returns once a crash could no longer hide the intent that has just been journalled."""
    await run.journal.commit()
    if run.may_be_stopped():
        await checkpoint_if_cancelled()


async def perform(
    run: Run, capability: Capability, intent: CallStarted, act: Callable[[], Awaitable[Outcome]]
) -> CapabilityResult:
    """Runs a function or a stand-in, unless an earlier attempt at it is in doubt."""
    path = intent.path
    if path in run.in_flight:
        return CapabilityResult.failure(
            path, ErrorCode.ENGINE_ERROR, "two calls at once share this path; give each its own key"
        )
    earlier = run.ledger.effects.get(path)
    if earlier and earlier.is_in_doubt and isinstance(earlier.intent, CallStarted):
        verdict = await resolve_doubt(run, capability, earlier.intent)
        if verdict and verdict.status is SUCCESS:
            run.journal.add(intent)
            run.journal.add(call_ending(intent, verdict))
        elif verdict and verdict.status is not PENDING:
            run.spans.cut(path, inclusive=True)
        if verdict:
            return verdict
    is_second_go = intent.effect == "once" and (earlier or path in run.ledger.reopened)
    if is_second_go and (waiting := await _resolve_doubts_beneath(run, path)):
        return waiting
    if run.spending.budget:
        run.spending.check_time(path)
    run.in_flight.add(path)
    status = "cancelled"
    try:
        run.journal.add(intent)
        if run.is_durable:
            await secure(run)
        if intent.effect == "once":
            status = "abandoned"
            result, trace = await (_with_own_grace if run.has_guests else _with_grace)(act)
        else:
            result, trace = await act()
    except BaseException:
        interrupted = call_ending(intent, CapabilityResult(CANCELLED))
        interrupted.status = status
        run.journal.add(interrupted)
        raise
    finally:
        run.in_flight.discard(path)
        run.end_effect()
    if result.status is not PENDING:
        run.journal.add(call_ending(intent, result, trace))
    return result


async def _resolve_doubts_beneath(run: Run, path: str) -> CapabilityResult | None:
    """A function that cannot be unwound cannot wait, so its calls' doubts are asked about first."""
    for effect in list(run.ledger.effects.values()):
        call = effect.intent
        if isinstance(call, CallStarted) and effect.is_in_doubt and is_beneath(call.path, path):
            verdict = await resolve_doubt(run, run.capabilities.get(call.capability), call)
            if verdict and verdict.status is PENDING:
                return verdict
    return None


async def _with_grace(
    act: Callable[[], Awaitable[Outcome]], own: anyio.CancelScope | None = None
) -> Outcome:
    shield = raise_shield(own)
    try:
        outcome = await act()
    finally:
        lower_shield(shield)
    # A failure after the cut says nothing of whether the effect happened.
    if outcome[0].status is not SUCCESS and shield.cancel_called:
        await anyio.sleep_forever()  # until the cancellation that was held off arrives
    return outcome


async def _with_own_grace(act: Callable[[], Awaitable[Outcome]]) -> Outcome:
    with anyio.CancelScope() as own:
        return await _with_grace(act, own)
    await anyio.sleep_forever()  # likewise
    raise AssertionError
