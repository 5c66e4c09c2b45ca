"""What a journal still holds from before a revision, though the run no longer comes that way."""

import re
from collections.abc import Iterator, Sequence

from capability_runtime.journal.ledger import Ledger
from capability_runtime.protocol import events as ev
from capability_runtime.specs.paths import lineage, parent, tool_calls

_TURN = re.compile(r"(.*)/turn\[(\d+)\]")


def leftovers(events: Sequence[ev.Event], ledger: Ledger) -> set[str]:
    """The paths at and beneath which nothing counts any more."""
    return {*_edited_away(events, ledger), *_talked_over(ledger)}


def _edited_away(events: Sequence[ev.Event], ledger: Ledger) -> Iterator[str]:
    """A revised run announces its steps, items and agents again. One that it did not, it lacks."""
    current = {outer for _, path in (*ledger.ended, *ledger.open) for outer in lineage(path)}
    current |= {outer for wait in ledger.open_waits.values() for outer in lineage(wait.path)}
    for event in events[: ledger.revised_at]:
        is_composite = isinstance(event, ev.CallStarted) and event.effect is None
        if not (is_composite or isinstance(event, ev.StepStarted | ev.ItemFinished)):
            continue
        # What lies in a function that did not run again was not announced either.
        around = (it for it in lineage(parent(event.path)) if not _TURN.fullmatch(it))
        if event.path not in current and not any(it in ledger.effects for it in around):
            yield event.path


def _talked_over(ledger: Ledger) -> Iterator[str]:
    """Turns and tool calls that followed a reply which the model has since given anew."""
    turns = ((found, it) for path, it in ledger.effects.items() if (found := _TURN.fullmatch(path)))
    latest: dict[str, int] = {}
    called: dict[str, list[str]] = {}
    for found, effect in sorted(turns, key=lambda it: int(it[0][2])):
        if isinstance(effect.intent, ev.ModelStarted):
            if (effect.intent.seq or 0) < latest.get(found[1], 0):
                yield found[0]
            latest[found[1]] = max(effect.intent.seq or 0, latest.get(found[1], 0))
            calls = ((effect.outcome and effect.outcome.output) or {}).get("tool_calls", ())
            called[found[0]] = tool_calls(found[0], calls)
    for path in ledger.effects:
        turn = path.rpartition("/")[0]
        if turn in called and path not in called[turn]:
            yield path
