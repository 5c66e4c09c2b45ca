"""Live events on their way out: merged while they wait for the next batch."""

import threading

from msgspec.structs import replace

from capability_runtime.journal.postgres.text import escape, json_text
from capability_runtime.protocol.events import Live, OutputPartial, ReasoningDelta, TextDelta
from capability_runtime.specs.values import JsonValue


class Deltas:
    """Any thread may add to them."""

    def __init__(self) -> None:
        self._by_run: dict[str, list[tuple[int, Live]]] = {}
        self._changing = threading.Lock()

    def add(self, after: int, event: Live) -> bool:
        """True if it is the first since the last `take`."""
        with self._changing:
            is_first = not self._by_run
            waiting = self._by_run.setdefault(event.run_id, [])
            if isinstance(event, OutputPartial):
                _drop_partial(waiting, event.path)
            waiting.append((after, event))
        return is_first

    def take(self) -> dict[str, list[list[JsonValue]]]:
        """Each run's, as rows."""
        with self._changing:
            taken, self._by_run = self._by_run, {}
        return {run_id: [_row(*it) for it in _merged(waiting)] for run_id, waiting in taken.items()}


def _drop_partial(waiting: list[tuple[int, Live]], path: str) -> None:
    for at in reversed(range(len(waiting))):
        if isinstance(old := waiting[at][1], OutputPartial) and old.path == path:
            del waiting[at]
            return


def _merged(waiting: list[tuple[int, Live]]) -> list[tuple[int, Live]]:
    merged = waiting[:1]
    for after, event in waiting[1:]:
        last_after, last = merged[-1]
        if (
            isinstance(event, TextDelta | ReasoningDelta)
            and isinstance(last, type(event))
            and (last_after, last.path) == (after, event.path)
        ):
            merged[-1] = after, replace(last, text=last.text + event.text)
        else:
            merged.append((after, event))
    return merged


def _row(after: int, event: Live) -> list[JsonValue]:
    return [after, event.ts, event.type, escape(event.path), json_text(event.data)]
