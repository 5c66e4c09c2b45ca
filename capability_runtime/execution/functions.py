"""The executor for functions: Python code, or a program that is run with no shell."""

import os
from collections.abc import Awaitable
from concurrent.futures import Future
from functools import partial

import anyio
from anyio.abc import ByteReceiveStream

from capability_runtime.errors import ErrorCode
from capability_runtime.execution.context import Context
from capability_runtime.execution.effects import hooks_of, run_effect
from capability_runtime.execution.lifecycle import call_finished_event
from capability_runtime.execution.outcomes import as_failure, checked, conclude, failure_from
from capability_runtime.execution.position import Position
from capability_runtime.execution.processes import process_group
from capability_runtime.execution.stragglers import OUTCOME_UNKNOWN
from capability_runtime.protocol.events import Finished
from capability_runtime.protocol.middleware import FunctionCall
from capability_runtime.specs.capabilities import FunctionSpec
from capability_runtime.specs.expressions import compile_template
from capability_runtime.specs.results import SUCCESS, CapabilityResult
from capability_runtime.specs.schemas import Mismatch
from capability_runtime.specs.values import as_text, clone


def run_function(position: Position) -> Awaitable[CapabilityResult | None]:
    return run_effect(position.run, FunctionEffect(position))


class FunctionEffect:
    """A call of a function, or of any capability that a stub or a mock answers for."""

    has_begun = False
    _own_result: CapabilityResult | None = None

    def __init__(self, position: Position) -> None:
        run, call, stand_ins = position.run, position.call, position.run.stand_ins
        self._position, self.intent = position, call.intent
        self.intent.effect = call.capability.effect
        own = run.config.middleware if call.capability.kind == "function" else ()
        inner = stand_ins.inner_middleware  # a run with an outer one has an inner one too
        self.hooks = (
            hooks_of("call", stand_ins.outer_middleware, own, inner) if own or inner else []
        )

    def request(self) -> FunctionCall:
        position, run = self._position, self._position.run
        self.has_begun = True  # a middleware may act in the function's place
        return FunctionCall(
            id=self.intent.capability,
            input=clone(position.call.shown),
            path=position.path,
            run_id=run.id,
            owner=run.owner,
            deps=run.deps,
            context=Context(position),
        )

    async def perform(self, request: FunctionCall | None = None) -> CapabilityResult:
        position, call = self._position, self._position.call
        code, arguments, run = call.capability.code, call.arguments or {}, position.run
        if self.hooks:
            self._check(request)
        self.has_begun, position.is_over = True, False
        try:
            if isinstance(call.fault, Mismatch):
                message = f"bad input for {call.capability.id}: {call.fault}"
                value: object = position.fail(ErrorCode.INVALID_INPUT, message)
            elif call.fault:
                raise call.fault
            elif not code:
                value = await _run_command(position)
            else:
                if code.context_parameter:
                    arguments[code.context_parameter] = Context(position)
                if code.is_async:
                    value = code.output(await code.body(**arguments))
                else:
                    work = partial(code.body, **arguments)
                    value = code.output(await run.env.threads.run(work, self._leave_behind))
        except BaseException as error:
            value = failure_from(error, position)
        position.is_over = True
        # Most functions make no calls of their own, and so have none to wait for.
        self._own_result = (
            await conclude(value, position) if position.nested_calls else checked(value, position)
        )
        return self._own_result

    async def conclude(self, reply: object) -> tuple[CapabilityResult, Finished]:
        position, result = self._position, self._own_result
        if self.hooks or reply is not result or not result:
            result = await conclude(self._as_result(reply), position)
        finished = call_finished_event(
            self.intent, result, position.call.traceback if result.error else None
        )
        if self.intent.effect == "once" and OUTCOME_UNKNOWN in result.metadata:
            finished.status, finished.metadata = "abandoned", None
        return result, finished

    def _as_result(self, reply: object) -> CapabilityResult:
        if isinstance(reply, CapabilityResult):
            return reply
        mistake = (
            f"a middleware's `call` must return a CapabilityResult, not {type(reply).__name__}"
        )
        error = reply if isinstance(reply, Exception) else TypeError(mistake)
        failure = failure_from(error, self._position)
        if self._own_result and self._own_result.status is SUCCESS:
            # The function has acted, so the call has not simply failed.
            failure.metadata = {OUTCOME_UNKNOWN: True}
        return failure

    def _check(self, request: FunctionCall | None) -> None:
        call = self._position.call
        if not request or (request.id, request.input) != (self.intent.capability, call.shown):
            raise ValueError("a middleware cannot change a call, which may have been approved")
        if self._own_result and self.intent.effect == "once":
            raise ValueError(
                f"{request.id} is not idempotent, so a middleware can call it only once"
            )

    def _leave_behind(self, thread: Future[object]) -> None:
        """The call has been cancelled. Its thread cannot be, unless it has not begun."""
        position, capability = self._position, self._position.call.capability

        def result() -> CapabilityResult:
            assert capability.code
            if error := thread.exception():
                return checked(as_failure(error, position.path), position)
            return checked(capability.code.output(thread.result()), position)

        self.has_begun = not thread.cancelled()
        if self.has_begun and not capability.is_read_only:
            position.run.env.stragglers.add(position.run.journal, self.intent, thread, result)


async def _run_command(position: Position) -> object:
    run, capability = position.run, position.call.capability
    spec, workspace = capability.spec, run.env.workspace
    assert isinstance(spec, FunctionSpec)
    name, *arguments = map(as_text, compile_template(spec.command)(position.scope))
    program = str(capability.folder / name) if capability.folder and "/" in name else name
    env, limit = {**os.environ, **run.config.env_vars}, run.config.limits.value_bytes
    stdout, stderr = bytearray(), bytearray()
    try:
        with run.env.stragglers.running(run.journal, position.path) as lock:
            started = process_group([program, *arguments], cwd=workspace, env=env, pass_fds=lock)
            async with started as process:
                async with anyio.create_task_group() as group:
                    group.start_soon(_read, process.stdout, stdout, limit)
                    group.start_soon(_read, process.stderr, stderr, limit)
                exit_code = await process.wait()
    except OSError as error:
        message = f"cannot run '{name}': {error.strerror}; is it installed and on PATH?"
        if not workspace.is_dir():
            message = f"the workspace {workspace} is gone; set workspace_root"
        return position.fail(ErrorCode.FUNCTION_ERROR, message)
    output = {"stdout": stdout.decode(errors="replace"), "stderr": stderr.decode(errors="replace")}
    if exit_code and spec.check:
        said = run.redact(output["stderr"] or output["stdout"]).strip()[-2000:]
        message = f"'{name}' exited with status {exit_code}: {said}".removesuffix(": ")
        return position.fail(ErrorCode.FUNCTION_ERROR, message)
    return {**output, "exit_code": exit_code}


async def _read(stream: ByteReceiveStream | None, into: bytearray, limit: int) -> None:
    assert stream
    async for chunk in stream:
        into += chunk
        if len(into) > limit:
            raise OverflowError(f"the program wrote more than {limit:,} bytes (limits.value_bytes)")
