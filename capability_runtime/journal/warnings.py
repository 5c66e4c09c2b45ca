"""A run's warnings, derived from its events, so that one goes when its cause has been mended."""

from collections.abc import Sequence

from capability_runtime.journal.ledger import Ledger
from capability_runtime.protocol import events as ev
from capability_runtime.specs.results import RunWarning


def warnings_of(events: Sequence[ev.Event], ledger: Ledger) -> list[RunWarning]:
    """All that the run has left out, cut short, masked or left unknown so far."""
    items = (end for end in ledger.ended.values() if isinstance(end, ev.ItemFinished))
    return [
        RunWarning(path=end.path, message=f"this item failed, and its loop went on: {end.error}")
        for end in items
        if end.tolerated
    ]
