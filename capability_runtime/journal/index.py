"""The index that every store keeps beside the events, to list runs without reading them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from capability_runtime.errors import LeaseLostError
from capability_runtime.journal.codec import damaged
from capability_runtime.journal.state import RunState
from capability_runtime.journal.warnings import warnings_of
from capability_runtime.protocol import events as ev
from capability_runtime.protocol.store import Lease
from capability_runtime.specs.results import PENDING, RUNNING, CapabilityStatus

_INDEXED = {kind for name, kind in ev.EVENT_TYPES.items() if name.startswith(("run.", "wait."))}


@dataclass(slots=True)
class Changes:
    """How a batch of events changes the index. `None` leaves `status` or `warnings` as it is."""

    status: CapabilityStatus | None = None
    due_at: float | None = None
    warnings: int | None = None
    opened: dict[str, ev.WaitOpened] = field(default_factory=dict)
    closed: list[str] = field(default_factory=list)

    @property
    def ends_run(self) -> bool:
        return self.status not in (None, RUNNING, PENDING)


def changes(events: Iterable[ev.Event]) -> Changes:
    found = Changes()
    for event in events:
        if type(event) not in _INDEXED:
            continue
        match event:
            case ev.RunStarted() | ev.RunResumed():
                found.status, found.due_at = RUNNING, None
            case ev.RunWaiting():
                found.status, found.due_at = PENDING, event.due_at
                found.warnings = event.warnings
            case ev.RunFinished():
                found.status, found.due_at = CapabilityStatus(event.status), None
                found.warnings = event.warnings
            case ev.WaitOpened():
                found.opened[event.id] = event
            case ev.WaitAnswered() | ev.WaitWithdrawn() if not found.opened.pop(event.id, None):
                found.closed.append(event.id)
    return found


def count_warnings(events: Sequence[ev.Event]) -> int:
    """Count the warnings that a run had when it last stopped. Format 1 stored no count."""
    stops = (event.seq for event in events if isinstance(event, ev.RunWaiting | ev.RunFinished))
    if not (past := events[: max(filter(None, stops), default=0)]):
        return 0
    try:
        return len(warnings_of(past, RunState(past)))
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise damaged(f"the events of run {past[0].run_id} do not fit ({error!r})") from None


def is_runnable(status: str, has_mail: bool, due_at: float | None, now: float) -> bool:
    """Return whether a run would make progress if a process resumed it now."""
    return status == RUNNING or (
        status == PENDING and (has_mail or (due_at is not None and due_at <= now))
    )


def lease_lost_error(lease: Lease) -> LeaseLostError:
    return LeaseLostError(f"run {lease.run_id} has been taken over by another process, or deleted")
