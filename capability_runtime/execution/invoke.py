"""The one way in which any capability is called, be it by the host, a step or a model."""

import anyio

from capability_runtime.errors import ErrorCode, RecursionLimitError
from capability_runtime.execution.approvals import approved
from capability_runtime.execution.calls import call_started, prepare_call
from capability_runtime.execution.discovery import find_capabilities
from capability_runtime.execution.effects import recorded_result
from capability_runtime.execution.lifecycle import call_finished_event
from capability_runtime.execution.outcomes import conclude, failure_from
from capability_runtime.execution.position import Call, Executor, Position
from capability_runtime.specs.results import PENDING, CapabilityResult
from capability_runtime.specs.values import JsonValue

_CALLS_PER_STACK = 12  # Python's recursion limit counts awaits, and a new task starts from nothing


async def invoke(
    id: str, input: JsonValue, caller: Position, call_id: str | None = None
) -> CapabilityResult:
    """Call a capability at `caller.path`, after checking its depth, its input and its approval.

    `input` is already JSON. `call_id` is the model's id for a tool call.
    """
    run, path = caller.run, caller.path
    await run.checkpoint()
    if not (capability := run.capabilities.get(id)):
        found = await find_capabilities([id.removesuffix(".*")], caller)
        if isinstance(found, CapabilityResult):
            return record_rejected_call(caller, id, input, call_id, found)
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
        is_waiting = call.status is PENDING
        return call if is_waiting else record_rejected_call(caller, id, input, call_id, call)

    callee = caller.enter(call)
    if capability.kind == "function" or run.stand_ins.replaces(capability, path):
        # With no result the call has just fallen in doubt, which the second pass asks about.
        return await caller.executors["function"](callee) or await invoke(
            id, input, caller, call_id
        )

    # An agent or a workflow is no effect. It only leads to other calls.
    if recorded := recorded_result(run, call.intent):  # a stub answered for it earlier
        return recorded
    run.lifecycle.begin(call.intent)
    execute = caller.executors[capability.kind]
    try:
        is_deep = len(callee.chain) % _CALLS_PER_STACK == 0
        value = await (_on_a_new_stack(execute, callee) if is_deep else execute(callee))
    except BaseException as error:
        value = failure_from(error, callee)
    if not isinstance(value, CapabilityResult):
        value = callee.fail(
            ErrorCode.ENGINE_ERROR, "the engine did not end with a CapabilityResult"
        )
    result = await conclude(value, callee)
    if result.status is not PENDING:
        run.lifecycle.end(call_finished_event(call.intent, result, call.traceback))
    return result


def record_rejected_call(
    caller: Position, name: str, input: JsonValue, call_id: str | None, why: CapabilityResult
) -> CapabilityResult:
    """Journal a call that never began, and return `why`."""
    kind = caller.run.state.specs.get(name, {}).get("kind", "unknown")
    started = call_started(caller.path, name, kind, input, "", call_id)
    caller.run.lifecycle.begin(started)
    caller.run.lifecycle.end(call_finished_event(started, why))
    return why


async def _on_a_new_stack(execute: Executor, callee: Position) -> CapabilityResult | None:
    results = []

    async def in_task() -> None:
        results.append(await execute(callee))

    async with anyio.create_task_group() as group:
        group.start_soon(in_task)
    if not results:
        await anyio.sleep_forever()  # the task was cancelled, and so is this one
    return results[0]
