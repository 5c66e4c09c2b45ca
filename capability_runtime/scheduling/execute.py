"""Executes one run, whose lease this process holds, until it ends, parks or is stopped."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from capability_runtime.errors import ErrorCode, RunError, StoreError
from capability_runtime.execution.context import host_context
from capability_runtime.execution.invoke import invoke
from capability_runtime.execution.lifecycle import finished_event
from capability_runtime.execution.plugins import Plugin
from capability_runtime.execution.position import Position
from capability_runtime.execution.run import Cancelled, Run, Suspended, format_exception
from capability_runtime.execution.waits import collect_mail
from capability_runtime.journal.warnings import warnings_of
from capability_runtime.protocol.events import (
    Event,
    RunFinished,
    RunSuspended,
    RunWaiting,
    WaitWithdrawn,
)
from capability_runtime.scheduling.quarantine import Quarantine
from capability_runtime.specs.results import CANCELLED, PENDING, SUCCESS, CapabilityResult
from capability_runtime.specs.values import clone
from capability_runtime.views.report import report_of, result_of


async def execute_run(
    root: Position, plugins: Sequence[Plugin], quarantine: Quarantine, *, is_new: bool
) -> CapabilityResult:
    """Invoke the run's capability from the top. Whatever the journal holds is not done again.

    Raises `StoreError` if the journal cannot be written. The run can then be resumed.
    """
    run, started, gates = root.run, root.run.state.started, plugins
    try:
        while True:
            result = None
            with run.new_cancel_scope():
                try:
                    await _prepare(run, gates, quarantine, is_new=is_new)
                    ended = await invoke(started.capability, started.input, root)
                    while ended.status is PENDING and _can_go_on(run, ended):
                        ended = await invoke(started.capability, started.input, root)
                    result = (
                        await validate_output(ended, root) if ended.status is SUCCESS else ended
                    )
                except Exception as error:
                    _halt(run, error)
            if await _release(run, _last_event(run, result), plugins):
                return result_of(run.journal.events, run.state)
            is_new, gates = False, []  # mail came just as the run was parking
    except StoreError as error:
        run.journal.fail(error)
        raise
    finally:
        quarantine.leave(run)
        run.inbox.close()
        run.journal.close()
        if run.journal.lease:
            with suppress(StoreError):
                await run.env.store.release(run.journal.lease, [])


async def _prepare(
    run: Run, plugins: Sequence[Plugin], quarantine: Quarantine, *, is_new: bool
) -> None:
    """Take the answers that have come, and wait until the run may go on."""
    if not is_new:
        await collect_mail(run)
        run.inbox.line_up()
    arrived = run.journal.now()
    if run.state.crashes > 1 and not run.halted:
        await quarantine.enter(run)
    for plugin in [] if run.halted else plugins:
        await plugin.before_run(run)
    run.budget.exclude_queue_time(run.journal.now() - arrived)


def _can_go_on(run: Run, waiting: CapabilityResult) -> bool:
    is_ready = any(run.inbox.is_ready(wait.id) for wait in waiting.waits)
    return is_ready or run.inbox.release_next_batch()


def _halt(run: Run, error: Exception) -> None:
    if isinstance(error, StoreError):
        run.journal.fail(error)
    elif isinstance(error, RunError):
        run.halt(error)
    else:  # the halt itself, or else a fault of ours that must not lose the run
        run.halt(RunError(run.redact(format_exception(error))))


async def _release(run: Run, last: Event, plugins: Sequence[Plugin]) -> bool:
    """Store the last event and give up the lease. Return false if there is unread mail."""
    if isinstance(last, RunWaiting | RunFinished):
        last.warnings = len(warnings_of(run.journal.events, run.state, last))
    if isinstance(last, RunFinished):
        for plugin in plugins:
            try:
                await plugin.before_finish(run, last)
            except Exception as error:  # a plugin cannot break a run
                run.warn("service.failed", last.path, error)
    is_released = await run.journal.release(last)
    if is_released and isinstance(run.state.last, RunFinished):
        await run.env.resources.end_run(run.id)
    return is_released


def _last_event(run: Run, result: CapabilityResult | None) -> Event:
    path, reason = run.state.started.path, run.halted
    if isinstance(reason, Suspended) and result is None:
        return RunSuspended(path)
    if isinstance(reason, Cancelled):
        result = CapabilityResult(CANCELLED, error=str(reason))
    elif result is None or isinstance(reason, RunError):
        code = reason.code if isinstance(reason, RunError) else ErrorCode.ENGINE_ERROR
        result = CapabilityResult.failure(run.halted_at, code, str(reason))
    if result.status is PENDING:
        needed = {wait.id: wait for wait in result.waits}
        for wait in [wait for wait in run.state.open_waits.values() if wait.id not in needed]:
            run.journal.add(WaitWithdrawn(wait.path, wait.id))
        times = [wait.due_at for wait in result.waits if wait.due_at is not None]
        return RunWaiting(path, list(needed), min(times, default=None))
    run.lifecycle.close_cancelled(path, inclusive=True, failure=result if reason else None)
    if run.pinned.warnings:
        result.metadata = {**result.metadata, "preflight": list(run.pinned.warnings)}
    return finished_event(RunFinished, path, result)


async def validate_output(result: CapabilityResult, root: Position) -> CapabilityResult:
    run = root.run
    validator, mode = run.config.output_validator, run.config.output_validation_mode
    is_builtin = root.path.startswith("builtin.")
    if validator is None or mode == "off" or is_builtin:
        return result
    context = host_context(root, root.path)
    given = {"final_output": clone(result.output), "node_report": report_of(run.journal.events)}
    try:
        errors = _objections(await run.env.call_user_code(validator, **given, context=context))
    except Exception as error:  # the host's code
        errors = [format_exception(error)]
    errors = [run.redact(error) for error in errors]
    metadata = {**result.metadata, "output_validation": {"ok": not errors, "errors": errors}}
    if errors and mode == "error":
        result = root.fail(
            ErrorCode.INVALID_OUTPUT, f"the output was rejected: {'; '.join(errors)}"
        )
    return replace(result, metadata=metadata)


def _objections(verdict: object) -> list[str]:
    match verdict:
        case None | True | "" | {"ok": True}:
            return []
        case {"errors": list(errors)} if errors:
            return list(map(str, errors))
        case list() | tuple():
            return list(map(str, verdict))
        case False | {"ok": False}:
            return ["the output_validator said no"]
    return [str(verdict)]
