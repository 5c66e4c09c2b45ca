"""The boundary with other people's code: what runs for a capability, and what comes back."""

from __future__ import annotations

import asyncio
import inspect
import traceback
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from capability_runtime.errors import CallFailedError, ErrorCode, OutcomeUnknownError, RunError
from capability_runtime.execution.commands import run_command
from capability_runtime.execution.effects import Outcome
from capability_runtime.execution.environment import accepts_positional
from capability_runtime.execution.replay import recorded
from capability_runtime.execution.run import Cancelled, Run, format_exception
from capability_runtime.execution.stragglers import OUTCOME_UNKNOWN
from capability_runtime.registry.capability import Capability
from capability_runtime.specs.capabilities import FunctionSpec
from capability_runtime.specs.results import (
    CANCELLED,
    FAILED,
    PENDING,
    SUCCESS,
    CapabilityResult,
)
from capability_runtime.specs.samples import sample
from capability_runtime.specs.schemas import Mismatch
from capability_runtime.specs.values import BadValue, JsonObject, clone

if TYPE_CHECKING:
    from capability_runtime.execution.context import Context

Body: TypeAlias = "Callable[[Capability, JsonObject, Context], Awaitable[object]]"

_PACKAGE = str(Path(__file__).parent.parent)


def body_of(capability: Capability, run: Run, path: str) -> Body | None:
    """What makes this call an effect. A real agent or workflow has none: it only calls others."""
    kind, playback = capability.kind, run.pinned.recording
    if capability.id in run.config.stubs:
        return _stub
    if kind != "function":
        if (
            playback
            and playback.reach.is_test
            and playback.effects.get(path, {}).get("type") == "call"
        ):
            return _played  # it was mocked or stubbed when it was recorded
        return _mock if kind == "agent" and run.pinned.mode == "mock" else None
    if playback and playback.reach.is_test and (playback.reach.update or playback.is_sealed):
        return _played
    is_sampled = run.pinned.dry_run and not capability.is_read_only
    return _sample if is_sampled else _real(capability)


def is_real(capability: Capability, run: Run, path: str) -> bool:
    """Whether the function's own code would run, and no stand-in for it."""
    return body_of(capability, run, path) is _python


async def _played(capability: Capability, input: JsonObject, context: Context) -> object:
    playback, intent = context.run.pinned.recording, context.intent
    assert playback and intent
    if (line := recorded(context.run, playback, intent)) is None:
        if isinstance(capability.spec, FunctionSpec):
            return await _real(capability)(capability, input, context)
        return context.fail(ErrorCode.DIVERGED, "this was a mock or a stub; record the run again")
    if line["status"] == "success":
        return line["output"]
    return CapabilityResult(
        FAILED,
        error=line["error"].replace(line["path"], context.path, 1),
        error_code=ErrorCode(line["error_code"]),
    )


def _real(capability: Capability) -> Body:
    return _python if capability.code else run_command


async def _python(capability: Capability, input: JsonObject, context: Context) -> object:
    code, call = capability.code, context.called
    assert code and call
    if isinstance(call.fault, Mismatch):
        return context.fail(ErrorCode.INVALID_INPUT, f"bad input for {capability.id}: {call.fault}")
    if call.fault:
        raise call.fault
    arguments = call.arguments
    assert arguments is not None
    if code.context_parameter:
        arguments[code.context_parameter] = context
    if code.is_async:
        return code.output(await code.body(**arguments))
    work, left_behind = partial(code.body, **arguments), partial(_left_behind, context)
    return code.output(await context.run.env.threads.run(work, left_behind))


def _left_behind(context: Context, thread: Future[object]) -> None:
    """A sync function's call has been cut short. Its thread cannot be, unless it has not begun."""
    call = context.called
    assert call and call.capability.code
    capability, code = call.capability, call.capability.code

    def result() -> CapabilityResult:
        error = thread.exception()
        value = _failure(error, context) if error else code.output(thread.result())
        if isinstance(value, CapabilityResult):
            return _vetted(value, capability, context)
        return _success(value, None, capability, context)

    context.has_begun = not thread.cancelled()
    if context.has_begun and not capability.is_read_only:
        context.run.env.stragglers.add(context.run, call.intent, thread, result)


async def _stub(capability: Capability, input: JsonObject, context: Context) -> object:
    stub, host = context.run.config.stubs[capability.id], context.run.env
    if not callable(stub):
        return stub
    try:
        inspect.signature(stub).bind(**input)
    except (TypeError, ValueError):
        return await host.call_user_code(
            stub, clone(input), *([context] if accepts_positional(stub, 2) else ())
        )
    return await host.call_user_code(stub, **clone(input))


async def _mock(capability: Capability, input: JsonObject, context: Context) -> object:
    if handler := context.run.config.mock_handler:
        more = [context] if accepts_positional(handler, 3) else []
        return await context.run.env.call_user_code(handler, capability.spec, clone(input), *more)
    return await _sample(capability, input, context)


async def _sample(capability: Capability, input: JsonObject, context: Context) -> object:
    if capability.output:
        try:
            return capability.output.accept(sample(capability.output.json, capability.output.json))
        except Mismatch as mismatch:
            message = f"no mock sample fits ({mismatch}); give that field `examples`, or use a stub"
            return context.fail(ErrorCode.INVALID_OUTPUT, message)
    return f"A mock reply from {capability.id}." if capability.spec.kind == "agent" else None


async def run_body(
    body: Body, capability: Capability, input: JsonObject, context: Context
) -> Outcome:
    """Whatever the body returns or raises, as a result whose output fits the schema."""
    trace = None
    try:
        value = await body(capability, input, context)
    except BaseException as error:
        if context.run.halted or not (_is_a_fault(error) or context.is_unwound_by(error)):
            context.close()
            if context.run.halted and context.is_unwound_by(error):
                raise context.run.halted from None
            raise
        value, trace = _failure(error, context), context.run.redact(_trace(error))
    if context.close() and (waiting := await context.finish_calls()):
        return waiting, None
    if isinstance(value, CapabilityResult):
        return _vetted(value, capability, context), trace
    return _success(value, None, capability, context), trace


def _is_a_fault(error: BaseException) -> bool:
    if isinstance(error, asyncio.CancelledError):  # of some task that the body awaited?
        task = asyncio.current_task()
        return task is not None and not task.cancelling()
    return isinstance(error, Exception | SystemExit)


def _failure(error: BaseException, context: Context) -> CapabilityResult:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, CallFailedError):
        return CapabilityResult(FAILED, error=str(error), error_code=error.code)
    if isinstance(error, RunError):
        notes = {OUTCOME_UNKNOWN: True} if isinstance(error, OutcomeUnknownError) else {}
        return CapabilityResult(
            FAILED, None, f"{context.path}: {error}", error.code, metadata=notes
        )
    return CapabilityResult(FAILED, error=f"{context.path}: {format_exception(error)}")


def _trace(error: BaseException) -> str:
    """The traceback from the first frame that is not ours, if there is one."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename.startswith(_PACKAGE):
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames or error.__traceback__))


def _vetted(result: CapabilityResult, capability: Capability, context: Context) -> CapabilityResult:
    run, path = context.run, context.path
    if result.status is CANCELLED:
        raise run.halt(Cancelled(run.redact(f"{path}: {result.error or 'cancelled'}")))
    if result.status is PENDING and result.waits and all(map(run.waits.knows, result.waits)):
        return result
    if result.status is SUCCESS:
        return _success(result.output, result.metadata, capability, context)
    if result.status is not FAILED:
        message = f"{capability.id} gave a '{result.status}' result with no wait of this run"
        return context.fail(ErrorCode.ENGINE_ERROR, message)
    try:
        output, metadata = (
            run.sanitize_json(result.output),
            run.sanitize_json(result.metadata or {}),
        )
    except BadValue as fault:
        return _bad_output(fault, capability, context)
    error = run.redact(str(result.error or f"{capability.id} failed"))
    own_code = ErrorCode.FUNCTION_ERROR if context.is_effect else ErrorCode.ENGINE_ERROR
    return CapabilityResult(
        FAILED,
        output,
        error if error.startswith(path) else f"{path}: {error}",
        ErrorCode(result.error_code) if result.error_code in list(ErrorCode) else own_code,
        metadata=metadata,
        causes=tuple(dict.fromkeys((*(result.causes or context.nested_causes), path))),
    )


def _success(
    value: object, metadata: object, capability: Capability, context: Context
) -> CapabilityResult:
    try:
        output = context.run.sanitize_json(value)
        result = CapabilityResult(
            SUCCESS, capability.output.accept(output) if capability.output else output
        )
        if metadata:
            result.metadata = context.run.sanitize_json(metadata)
    except (BadValue, Mismatch) as fault:
        return _bad_output(fault, capability, context)
    return result


def _bad_output(fault: Exception, capability: Capability, context: Context) -> CapabilityResult:
    message = context.run.redact(f"bad output from {capability.id}: {fault}")
    return context.fail(ErrorCode.INVALID_OUTPUT, message)
