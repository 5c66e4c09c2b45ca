"""Intent, then outcome: the protocol around everything that reaches outside the run."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, TypeAlias

import anyio
from anyio.lowlevel import checkpoint_if_cancelled

from capability_runtime.errors import DivergedError, ErrorCode
from capability_runtime.execution.doubts import record_outcome, resolve_doubt
from capability_runtime.execution.interrupts import lower_shield, raise_shield, stop_if_reading_back
from capability_runtime.execution.spans import call_ending, result_from
from capability_runtime.execution.stragglers import OUTCOME_UNKNOWN
from capability_runtime.protocol.events import CallStarted, ModelStarted
from capability_runtime.specs.paths import is_beneath
from capability_runtime.specs.results import CANCELLED, FAILED, PENDING, SUCCESS, CapabilityResult
from capability_runtime.specs.values import short_repr

if TYPE_CHECKING:
    from capability_runtime.execution.context import Context
    from capability_runtime.execution.run import Run

Outcome: TypeAlias = tuple[CapabilityResult, str | None]
"""A result, and the traceback if it came of an exception."""


def recall(run: Run, intent: CallStarted | ModelStarted) -> CapabilityResult | None:
    """The recorded result of this very effect. Another one at its path ends the run."""
    effect = run.state.effects.get(intent.path)
    if effect is None or effect.outcome is None or not effect.is_settled:
        return None
    if effect.intent.given_hash == intent.given_hash or effect.intent.hash == intent.hash:
        if run.earlier_calls:
            run.earlier_calls.claim(intent.path)
        return result_from(effect.outcome)
    if run.state.may_differ(effect):
        return None
    message = (
        f"the journal has {_words(effect.intent)} here, but the run now wants {_words(intent)}; "
        "give each call a path of its own, or resume with `latest` to run it again"
    )
    raise run.halt(DivergedError(message), intent.path)


def _words(intent: CallStarted | ModelStarted) -> str:
    if isinstance(intent, CallStarted):
        return f"{intent.capability} with {short_repr(intent.input, 200)}"
    return f"the model request {intent.hash[:8]}"


async def secure(run: Run) -> None:
    """Returns once a crash could no longer hide the intent that has just been journalled."""
    await run.journal.commit()
    if run.may_be_stopped():
        await checkpoint_if_cancelled()


async def perform(
    context: Context, intent: CallStarted, act: Callable[[], Awaitable[Outcome]]
) -> CapabilityResult | None:
    """Runs a function or a stand-in, unless an earlier attempt at it is in doubt.

    Gives `None` if the function could not tell whether it took effect.
    """
    run, path = context.run, intent.path
    if path in run.in_flight:
        return CapabilityResult.failure(
            path, ErrorCode.ENGINE_ERROR, "two calls at once share this path; give each its own key"
        )
    is_second_attempt = path in run.state.effects or path in run.state.reopened
    if is_second_attempt and (verdict := await _clear_earlier_attempt(run, intent)):
        return verdict
    if run.reading_back:
        await stop_if_reading_back()
    if run.spending.budget:
        run.spending.check_time(path)
    run.in_flight.add(path)
    may_have_acted = False
    try:
        run.journal.add(intent)
        if run.is_durable:
            await secure(run)
        if intent.effect == "once":
            may_have_acted = True
            result, trace = await (_with_own_grace if run.has_guests else _with_grace)(act)
        else:
            result, trace = await act()
    except BaseException:
        interrupted = call_ending(intent, CapabilityResult(CANCELLED))
        if may_have_acted and context.has_begun:
            interrupted.status = "abandoned"
        elif run.env.stragglers.find(run, intent):
            interrupted.metadata = {"still_running": True}
        run.journal.add(interrupted)
        raise
    finally:
        run.in_flight.discard(path)
        run.end_effect()
    if result.status is PENDING:
        return result
    if run.secrets:
        run.note_masked_output(path, [result.output, result.error], intent.input)
    finished = call_ending(intent, result, trace)
    if is_unknown := may_have_acted and OUTCOME_UNKNOWN in result.metadata:
        finished.status, finished.metadata = "abandoned", None
    run.journal.add(finished)
    return None if is_unknown else result


async def _clear_earlier_attempt(run: Run, intent: CallStarted) -> CapabilityResult | None:
    """Gives `None` once the call may run again, and else what it comes to instead."""
    path, earlier = intent.path, run.state.effects.get(intent.path)
    cut_short = earlier.intent if earlier and earlier.is_in_doubt else None
    if isinstance(cut_short, CallStarted) and (
        verdict := await resolve_doubt(run, cut_short, intent)
    ):
        if verdict.status is FAILED:
            run.spans.cut(path, inclusive=True)
        return verdict
    # A function that cannot be unwound cannot wait, so its calls' doubts are asked about first.
    for effect in list(run.state.effects.values()) if intent.effect == "once" else ():
        call = effect.intent
        if isinstance(call, CallStarted) and effect.is_in_doubt and is_beneath(call.path, path):
            verdict = await resolve_doubt(run, call)
            if verdict and verdict.status is PENDING:
                return verdict
    await stop_if_reading_back()
    await run.env.stragglers.wait_for(run, path)
    # The person who said to retry could not know that the first attempt would yet succeed.
    late = isinstance(cut_short, CallStarted) and run.env.stragglers.result_of(run, cut_short)
    if late and late.status is SUCCESS:
        record_outcome(run, intent, late)
        return late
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
