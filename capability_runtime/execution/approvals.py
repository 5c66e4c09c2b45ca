"""Decides whether a call may run: by its condition, a person's answer and the host's rule."""

from __future__ import annotations

from typing import TYPE_CHECKING

from msgspec.structs import replace

from capability_runtime.errors import ErrorCode, ExpressionError
from capability_runtime.execution.answers import verdict_of
from capability_runtime.execution.asking import by_whom, denial
from capability_runtime.execution.bodies import is_real
from capability_runtime.execution.calls import Call, prepare_call
from capability_runtime.execution.interrupts import clocks_paused
from capability_runtime.execution.providers import approval_rule, is_ready_made, name_of
from capability_runtime.protocol.events import CallStarted, WaitAnswered, WaitOpened
from capability_runtime.registry.converted import covers, unconverted
from capability_runtime.specs.credential_files import IF_CREDENTIAL_FILE
from capability_runtime.specs.expressions import holds
from capability_runtime.specs.paths import DecisionKey
from capability_runtime.specs.results import CapabilityResult
from capability_runtime.specs.values import JsonObject, short_repr

if TYPE_CHECKING:
    from capability_runtime.execution.context import Context

_MOST_EDITS = 20  # past this, edits that lead back to one another are asked about anew


async def approved(call: Call, caller: Context) -> Call | CapabilityResult:
    """The call to make, which a person may have edited; or else why it cannot be made yet."""
    run, capability = caller.run, call.capability
    # What has run has run, and what a person has said holds, whatever the manifest says by now.
    if call.has_ended or _has_ended_as_converted(call, caller):
        return call
    if _answer_to(call, caller):
        return await _ask(call, caller, None)
    if run.earlier_calls and run.earlier_calls.reuse(call):
        return call
    if call.fault and is_real(capability, run, caller.path):
        return call  # it fails before its function is called, so nobody need be asked
    if _was_recorded_unasked(call, caller):
        return call
    ran_before = run.earlier_calls.ran_before(call) if run.earlier_calls else None
    if not (ran_before or capability.spec.approval):
        return call
    try:
        names = {"input": call.shown, "run": run.names}
        is_needed = ran_before or holds(capability.spec.approval, names)
    except ExpressionError as error:
        return caller.fail(error.code, f"the approval condition of {capability.id}: {error}")
    return await _ask(call, caller, ran_before) if is_needed else call


async def _ask(
    call: Call, caller: Context, ran_before: CallStarted | None, *, depth: int = 0
) -> Call | CapabilityResult:
    run, wanted = caller.run, _approval_of(call, ran_before)
    asked, earlier = run.state.waits.get(wanted.key), _answer_to(call, caller)
    # A "yes" holds only for the values that were shown. New code may have converted them otherwise.
    is_outdated = bool(asked and not (call.fault or covers(wanted.input, asked.input)))
    if earlier and (not (said := verdict_of(earlier.value))["approved"] or "input" in said):
        is_outdated = False
    answer = await run.waits.settle(wanted, anew=is_outdated or depth > _MOST_EDITS)
    if isinstance(answer, CapabilityResult):
        return answer
    verdict, asked = verdict_of(answer.value), run.state.waits[wanted.key]
    if not verdict["approved"]:
        return _denied(call, answer, by_whom(answer), verdict)
    edit = unconverted(verdict["input"], asked.input, call.given) if "input" in verdict else None
    if edit is None or edit == call.given:
        return await _unless_ruled_out(call, caller, asked, answer, is_edited=False)
    call_id = getattr(call.intent, "call_id", None)
    edited = prepare_call(call.capability, edit, caller, call_id)
    if isinstance(edited, CapabilityResult) or edited.has_ended or edited.fault:
        return edited
    is_surprise = answer.source != "provider" and not covers(edited.shown, verdict["input"])
    if _answer_to(edited, caller) or is_surprise or run.lacks_approval_rule:
        if _has_begun(edited, caller):
            return edited
        return await _ask(edited, caller, None, depth=depth + 1)
    if run.earlier_calls and run.earlier_calls.reuse(edited):
        return edited
    return await _unless_ruled_out(edited, caller, asked, answer, is_edited=True)


async def _unless_ruled_out(
    call: Call, caller: Context, asked: WaitOpened, answer: WaitAnswered, *, is_edited: bool
) -> Call | CapabilityResult:
    """The host's rule has the last word on an approved call that it may not have seen."""
    run, rule, key = caller.run, approval_rule(caller.run.config), f"ruled out {asked.about}"
    origin = run.state.remembered.get((asked.capability, asked.ran_before))
    is_own = (origin if answer.source == "remembered" and origin else answer).source == "provider"
    is_unseen = is_edited or asked.ran_before or answer.source == "remembered"
    # Any other provider may be a prompt or send a notice, so it is not asked the same thing twice.
    is_due = is_unseen and not is_own
    if rule and is_ready_made(rule):
        is_due = is_unseen or not is_own
    if rule and is_due and not _has_begun(call, caller):
        try:
            with clocks_paused():
                said = await run.env.call_user_code(
                    rule, replace(asked, input=call.shown).to_wait()
                )
            verdict = verdict_of(True if said is None else run.sanitize_json(said))
        except Exception as error:  # the host's code
            run.warn("provider.failed", caller.path, error)
            verdict = {"approved": not is_unseen, "reason": "the rule raised an error"}
        if not verdict.get("approved"):
            run.decide(caller.path, key, {"by": name_of(rule), "reason": verdict.get("reason")})
    if ruling := run.state.decisions.get((caller.path, key)):
        result = _denied(call, answer, f" by {ruling['by']}", ruling)
        result.causes += (DecisionKey(caller.path, key).cause,)
        return result
    return call


def _approval_of(call: Call, ran_before: CallStarted | None) -> WaitOpened:
    capability, shown = call.capability, call.shown
    prompt = f"Allow {capability.id} with {short_repr(shown, 300)}?"
    if ran_before:
        then = f"at {ran_before.path} with {short_repr(ran_before.input, 300)}"
        prompt = f"{capability.id} ran before, {then}, and is not idempotent. {prompt}"
    return WaitOpened(
        call.intent.path,
        id="",
        kind="approval",
        prompt=prompt,
        about=call.intent.given_hash,
        input=shown,
        capability=capability.id,
        schema=capability.input.json if capability.input else None,
        approver=capability.spec.approver,
        ran_before=ran_before is not None,
    )


def _denied(call: Call, answer: WaitAnswered, by: str, verdict: JsonObject) -> CapabilityResult:
    reason = f": {verdict['reason']}" if verdict.get("reason") else ""
    return denial(answer, ErrorCode.APPROVAL_DENIED, f"{call.capability.id} was denied{by}{reason}")


def _was_recorded_unasked(call: Call, caller: Context) -> bool:
    """Whether a recording plays a call that was refused, or a read that 0.1.0 did not ask about."""
    playback = caller.run.pinned.recording
    if not (playback and playback.is_sealed) or (caller.path, "approval") in playback.answers:
        return False
    is_same = playback.effects.get(caller.path, {}).get("hash") == call.intent.given_hash
    return is_same and bool(call.fault or call.capability.spec.approval == IF_CREDENTIAL_FILE)


def _answer_to(call: Call, caller: Context) -> WaitAnswered | None:
    state = caller.run.state
    asked = state.waits.get((caller.path, "approval", call.intent.given_hash))
    return state.answers.get(asked.id) if asked else None


def _has_ended_as_converted(call: Call, caller: Context) -> bool:
    effect = caller.run.state.effects.get(caller.path)
    return bool(effect and effect.is_settled and effect.intent.hash == call.intent.hash)


def _has_begun(call: Call, caller: Context) -> bool:
    """Whether the walk is only passing through a call that was let through earlier."""
    state, span = caller.run.state, ("call", caller.path)
    if isinstance(begun := state.open.get(span), CallStarted):
        return begun.given_hash == call.intent.given_hash
    ended = state.ended.get(span)
    return call.capability.kind != "function" and bool(ended and ended.status == "success")
