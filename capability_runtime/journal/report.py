"""A run's result and its report, as derived from its events."""

from collections.abc import Sequence
from functools import partial

from capability_runtime.errors import ErrorCode
from capability_runtime.journal.ledger import Ledger
from capability_runtime.journal.tree import Tree
from capability_runtime.journal.warnings import warnings_of
from capability_runtime.protocol import events as ev
from capability_runtime.specs.results import (
    PENDING,
    RUNNING,
    CapabilityResult,
    CapabilityStatus,
    NodeReport,
)
from capability_runtime.specs.values import clone


def result_of(events: Sequence[ev.Event], ledger: Ledger | None = None) -> CapabilityResult:
    """How the run stands after these events."""
    ledger = ledger or Ledger(events)
    last = ledger.last
    # A parked run lists its waits in written order, however they were scheduled.
    open_ids = last.waits if isinstance(last, ev.RunWaiting) else ledger.open_waits
    result = CapabilityResult(
        status=PENDING if isinstance(last, ev.RunWaiting) else RUNNING,
        waits=[ledger.open_waits[id].to_wait() for id in open_ids if id in ledger.open_waits],
        run_id=last.run_id,
        usage=ledger.usage,
        warnings=warnings_of(events, ledger),
        artifacts=[artifact.to_artifact() for artifact in ledger.artifacts.values()],
        duration_ms=ledger.active_s(last.ts) * 1000,
        _report=partial(report_of, events),
    )
    if isinstance(last, ev.RunFinished):
        result.status, result.output = CapabilityStatus(last.status), clone(last.output)
        result.error, result.metadata = last.error, clone(last.metadata or {})
        result.error_code = ErrorCode(last.error_code) if last.error_code else None
    return result


def report_of(events: Sequence[ev.Event]) -> NodeReport:
    tree = Tree(events[0])
    for event in events:
        tree.apply(event)
    return tree.report()
