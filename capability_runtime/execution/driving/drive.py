"""Drives one run, whose lease this process holds, until it ends, parks or is stopped."""

from contextlib import suppress

from capability_runtime.errors import ErrorCode, RunError, StoreError
from capability_runtime.execution.context import Context
from capability_runtime.execution.driving.validation import validate_output
from capability_runtime.execution.invoke import invoke
from capability_runtime.execution.plugins import Plugin
from capability_runtime.execution.run import Cancelled, Run, Suspended, format_exception
from capability_runtime.execution.spans import ending
from capability_runtime.journal.warnings import warnings_of
from capability_runtime.protocol.events import (
    Event,
    RunFinished,
    RunSuspended,
    RunWaiting,
    WaitWithdrawn,
)
from capability_runtime.specs.results import CANCELLED, PENDING, SUCCESS, CapabilityResult
from capability_runtime.views.report import result_of


async def drive(run: Run, *, is_new: bool) -> CapabilityResult:
    """Raises `StoreError` if the journal cannot be written. The run can then be resumed."""
    journal, gates = run.journal, run.env.services
    try:
        while True:
            result = None
            with run.new_interrupt():
                result = await _walk(run, gates, collect=not is_new)
            last = _last_event(run, result)
            if isinstance(last, RunWaiting | RunFinished):
                last.warnings = len(warnings_of(journal.events, run.state, last))
            if isinstance(last, RunFinished):
                await _before_finish(run, last)
            if await journal.release(last):
                if isinstance(run.state.last, RunFinished):
                    await run.env.resources.end_run(run.id)
                return result_of(journal.events, run.state)
            is_new, gates = False, []  # mail came just as the run was parking
    except StoreError as error:
        journal.fail(error)
        raise
    finally:
        run.env.quarantine.leave(run)
        run.waits.close()
        journal.close()
        if journal.lease:
            with suppress(StoreError):
                await run.env.store.release(journal.lease, [])


async def _walk(run: Run, gates: list[Plugin], *, collect: bool) -> CapabilityResult | None:
    """From the top, for as long as anything can move. `None` if the run was halted."""
    started = run.state.started
    try:
        if collect:
            await run.waits.catch_up()
        arrived = run.journal.now()
        if run.state.crashes > 1 and not run.halted:
            await run.env.quarantine.enter(run)
        for service in [] if run.halted else gates:
            await service.before_run(run)
        run.spending.excuse(run.journal.now() - arrived)
        while True:
            root = Context(run, started.path, (), {})
            result = await invoke(started.capability, started.input, root)
            if result.status is SUCCESS:
                return await validate_output(result, root)
            if result.status is not PENDING:
                return result
            if not (run.waits.can_go_on(result.waits) or run.waits.next_turn()):
                return result
    except StoreError as error:
        run.journal.fail(error)
    except RunError as error:
        run.halt(error)
    except (
        Exception
    ) as error:  # the halt itself, or else a fault of ours that must not lose the run
        run.halt(RunError(run.redact(format_exception(error))))
    return None


async def _before_finish(run: Run, last: RunFinished) -> None:
    for service in run.env.services:
        try:
            await service.before_finish(run, last)
        except Exception as error:  # a service cannot break a run
            run.warn("service.failed", last.path, error)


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
    run.spans.cut(path, inclusive=True, failure=result if reason else None)
    if run.pinned.warnings:
        result.metadata = {**result.metadata, "preflight": list(run.pinned.warnings)}
    return ending(RunFinished, path, result)
