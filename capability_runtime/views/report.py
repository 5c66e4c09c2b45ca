"""A run's result and its report, as derived from its events."""

from collections.abc import Sequence
from functools import partial

from capability_runtime.errors import ErrorCode
from capability_runtime.journal.state import RunState
from capability_runtime.journal.warnings import warnings_of
from capability_runtime.protocol import events as ev
from capability_runtime.specs.results import CapabilityResult, CapabilityStatus, NodeReport
from capability_runtime.specs.values import clone
from capability_runtime.views.tree import CallTree


def result_of(events: Sequence[ev.Event], state: RunState | None = None) -> CapabilityResult:
    """Return a run's result after these events. Pass `state` if it is already built from them."""
    state = state or RunState(events)
    last = state.last
    # A parked run lists its waits in written order, however they were scheduled.
    open_ids = last.waits if isinstance(last, ev.RunWaiting) else state.open_waits
    result = CapabilityResult(
        status=CapabilityStatus("pending" if isinstance(last, ev.RunWaiting) else "running"),
        waits=[state.open_waits[id].to_wait() for id in open_ids if id in state.open_waits],
        run_id=last.run_id,
        usage=state.usage,
        warnings=warnings_of(events, state),
        artifacts=[artifact.to_artifact() for artifact in state.artifacts.values()],
        duration_ms=state.active_s(last.ts) * 1000,
        _report=partial(report_of, events),
    )
    if isinstance(last, ev.RunFinished):
        result.status, result.output = CapabilityStatus(last.status), clone(last.output)
        result.error, result.metadata = last.error, clone(last.metadata or {})
        result.error_code = ErrorCode(last.error_code) if last.error_code else None
    return result


def report_of(events: Sequence[ev.Event]) -> NodeReport:
    """Return the tree of a run's steps and calls after these events."""
    return CallTree.of(events).report()
