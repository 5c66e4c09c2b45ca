"""The one way in which any capability is called."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import anyio

from capability_runtime.errors import (
    RecursionLimitError,
)
from capability_runtime.execution.approvals import approved
from capability_runtime.execution.bodies import Body, body_of, run_body
from capability_runtime.execution.calls import Call, call_started, prepare_call
from capability_runtime.execution.discovery import resolve
from capability_runtime.execution.effects import Outcome, perform, recall
from capability_runtime.execution.interrupts import Interrupt
from capability_runtime.execution.spans import call_ending
from capability_runtime.registry.capability import Capability
from capability_runtime.specs.results import PENDING, CapabilityResult
from capability_runtime.specs.values import JsonObject, JsonValue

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

    call = prepare_call(capability, input, caller, call_id)
    may_ask = capability.spec.approval or run.state.answers or run.earlier_calls
    if may_ask and isinstance(call, Call):
        call = await approved(call, caller)
    if isinstance(call, CapabilityResult):
        return call if call.status is PENDING else refuse(caller, id, input, call_id, call)
    intent = call.intent
    if path in run.state.effects and (recorded := recall(run, intent)):
        return recorded
    context = caller.enter(id, call)
    if body := body_of(capability, run, path):
        intent.effect = capability.effect
        act = partial(run_body, body, capability, call.given, context)
        # With no result the call has just fallen in doubt, which the next pass asks about.
        return await perform(context, intent, act) or await invoke(id, input, caller, call_id)
    run.spans.begin(intent)
    execute = run_body if len(context.chain) % _CALLS_PER_STACK else _on_a_new_stack
    result, trace = await execute(
        run.env.executors[capability.kind], capability, call.given, context
    )
    if result.status is not PENDING:
        run.spans.end(call_ending(intent, result, trace))
    return result


def refuse(
    caller: Context, name: str, input: JsonValue, call_id: str | None, why: CapabilityResult
) -> CapabilityResult:
    """Journals a call that never began."""
    kind = caller.run.state.specs.get(name, {}).get("kind", "unknown")
    started = call_started(caller.path, name, kind, input, "", call_id)
    caller.run.spans.begin(started)
    caller.run.spans.end(call_ending(started, why))
    return why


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
