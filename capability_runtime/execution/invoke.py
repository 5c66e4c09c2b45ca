"""The one way in which any capability is called."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import anyio

from capability_runtime.errors import (
    ErrorCode,
    ExpressionError,
    RecursionLimitError,
)
from capability_runtime.execution.asking import approve
from capability_runtime.execution.bodies import Body, body_of, run_body
from capability_runtime.execution.discovery import resolve
from capability_runtime.execution.effects import Outcome, perform, recall
from capability_runtime.execution.interrupts import Interrupt
from capability_runtime.execution.spans import call_ending
from capability_runtime.protocol.events import CallStarted, ToolStarted
from capability_runtime.registry.capability import Capability
from capability_runtime.specs.expressions import holds
from capability_runtime.specs.results import PENDING, SUCCESS, CapabilityResult
from capability_runtime.specs.schemas import Mismatch
from capability_runtime.specs.values import JsonObject, JsonValue, canonical, digest, kind_of

if TYPE_CHECKING:
    from capability_runtime.execution.context import Context

_CALLS_PER_STACK = 12  # Python's recursion limit counts awaits, and a new task starts from nothing


async def invoke(
    id: str, input: JsonValue, caller: Context, call_id: str | None = None
) -> CapabilityResult:
    """Calls a capability at `caller.path`. `input` is already JSON; `call_id` marks a tool call."""
    run, path = caller.run, caller.path
    if not run.is_clear():
        await run.checkpoint()
    if not (capability := run.capabilities.get(id)):
        found = await resolve([id.removesuffix(".*")], caller)
        if isinstance(found, CapabilityResult):
            return refuse(caller, id, input, call_id, found)
        capability = found[0]
    if len(caller.chain) > run.config.max_depth:
        chain = " -> ".join((*caller.chain, id))
        message = f"calls are nested deeper than max_depth ({run.config.max_depth}): {chain}"
        raise run.halt(RecursionLimitError(message), path)

    intent = _intent(capability, input, caller, call_id)
    if isinstance(intent, CallStarted) and (capability.spec.approval or run.ledger.answers):
        intent = await _approved(capability, intent, caller, call_id)
    if isinstance(intent, CapabilityResult):
        return intent if intent.status is PENDING else refuse(caller, id, input, call_id, intent)
    if path in run.ledger.effects and (recorded := recall(run, intent)):
        return recorded

    context = caller.enter(id, intent)
    if body := body_of(capability, run, path):
        intent.effect = capability.effect
        act = partial(run_body, body, capability, intent.input, context)
        return await perform(run, capability, intent, act)
    run.spans.begin(intent)
    execute = run_body if len(context.chain) % _CALLS_PER_STACK else _on_a_new_stack
    result, trace = await execute(
        run.host.executors[capability.kind], capability, intent.input, context
    )
    if result.status is not PENDING:
        run.spans.end(call_ending(intent, result, trace))
    return result


def refuse(
    caller: Context, name: str, input: JsonValue, call_id: str | None, why: CapabilityResult
) -> CapabilityResult:
    """Journals a call that never began."""
    kind = caller.run.ledger.specs.get(name, {}).get("kind", "unknown")
    started = _started(caller.path, name, kind, input, "", call_id)
    caller.run.spans.begin(started)
    caller.run.spans.end(call_ending(started, why))
    return why


def _started(
    path: str, id: str, kind: str, input: JsonValue, hash: str, call_id: str | None
) -> CallStarted:
    if call_id is None:
        return CallStarted(path, id, kind, input, hash)
    return ToolStarted(path, id, kind, input, hash, call_id=call_id)


def _intent(
    capability: Capability, input: JsonValue, caller: Context, call_id: str | None
) -> CallStarted | CapabilityResult:
    if type(input) is not dict:
        if not isinstance(input, str | None):
            message = f"the input of {capability.id} must be an object, not {kind_of(input)}"
            return caller.fail(ErrorCode.INVALID_INPUT, message)
        input = as_input(input)
    try:
        input = capability.input.accept(input) if capability.input else input
    except Mismatch as mismatch:
        return caller.fail(ErrorCode.INVALID_INPUT, f"bad input for {capability.id}: {mismatch}")
    hash = digest(capability.identity + canonical(input))
    return _started(caller.path, capability.id, capability.kind, input, hash, call_id)


def as_input(input: JsonValue) -> JsonValue:
    """Text is short for `{"message": text}`, and nothing for `{}`."""
    return {"message": input} if isinstance(input, str) else {} if input is None else input


async def _approved(
    capability: Capability, intent: CallStarted, caller: Context, call_id: str | None
) -> CallStarted | CapabilityResult:
    """The call to make, which a person may have edited; or else why it cannot be made yet."""
    run = caller.run
    asked = run.ledger.waits.get((intent.path, "approval", intent.hash))
    # What a person has said holds, and what has run has run, whatever the manifest says by now.
    if not (asked and asked.id in run.ledger.answers):
        done = run.ledger.effects.get(intent.path)
        if not capability.spec.approval or (
            done and done.is_settled and done.intent.hash == intent.hash
        ):
            return intent
        input = capability.input.with_defaults(intent.input) if capability.input else intent.input
        try:
            if not holds(capability.spec.approval, {"input": input, "run": {"id": run.id}}):
                return intent
        except ExpressionError as error:
            return caller.fail(error.code, f"the approval condition of {capability.id}: {error}")
    verdict = await approve(run, capability, intent)
    if verdict.status is not SUCCESS:
        return verdict
    return _intent(capability, verdict.output, caller, call_id)


async def _on_a_new_stack(
    body: Body, capability: Capability, input: JsonObject, context: Context
) -> Outcome:
    outcomes = []

    async def run() -> None:
        with Interrupt(context.run.config.grace_s):  # each task of a run has one
            outcomes.append(await run_body(body, capability, input, context))

    async with anyio.create_task_group() as group:
        group.start_soon(run)
    if not outcomes:
        await anyio.sleep_forever()  # the task was cancelled, and so is this one
    return outcomes[0]
