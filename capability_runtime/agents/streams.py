"""Turns a reply, as it streams in, into live events."""

from contextlib import suppress

from pydantic_core import from_json

from capability_runtime.journal.writer import Journal
from capability_runtime.protocol.events import (
    OutputPartial,
    ReasoningDelta,
    StreamRestarted,
    TextDelta,
)
from capability_runtime.specs.values import JsonValue, to_json


class Stream:
    """Implements `ChatListener`. With no `journal`, nobody hears of the reply."""

    def __init__(self, journal: Journal | None, path: str, *, is_structured: bool) -> None:
        self._journal, self._path, self._is_structured = journal, path, is_structured
        self._pieces: list[str] = []
        self._length = self._parsed_at = 0
        self._partial: JsonValue = None

    def text(self, delta: str) -> None:
        if not self._journal:
            return
        self._journal.publish(TextDelta(self._path, delta))
        if self._is_structured:
            self._pieces.append(delta)
            self._length += len(delta)
            # Parsed ever less often as it grows, so that the work stays linear.
            if self._journal.is_watched and self._length - self._parsed_at > self._parsed_at // 64:
                self._publish_partial(self._journal)

    def reasoning(self, delta: str) -> None:
        if self._journal:
            self._journal.publish(ReasoningDelta(self._path, delta))

    def restart(self) -> None:
        self._pieces, self._length, self._parsed_at, self._partial = [], 0, 0, None
        if self._journal:
            self._journal.publish(StreamRestarted(self._path))

    def _publish_partial(self, journal: Journal) -> None:
        self._parsed_at = self._length
        text = "".join(self._pieces).lstrip().removeprefix("```json").removeprefix("```")
        with suppress(ValueError):
            partial = to_json(from_json(text, allow_partial="trailing-strings"))
            if isinstance(partial, dict) and partial and partial != self._partial:
                self._partial = partial
                journal.publish(OutputPartial(self._path, partial))
