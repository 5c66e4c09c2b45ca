"""The text and reasoning of a reply as they arrive, told apart and passed to a listener."""

from typing import Literal

from capability_runtime.models.lenient import pieces_of
from capability_runtime.models.notes import NOTES
from capability_runtime.protocol.chat import ChatListener
from capability_runtime.specs.values import JsonObject, JsonValue

OPEN, CLOSE = "<think>", "</think>"


def overlap(text: str, mark: str) -> int:
    """How many of the last characters of `text` could be the start of `mark`."""
    start = text.find(mark[0], max(len(text) - len(mark) + 1, 0))
    while start >= 0 and not mark.startswith(text[start:]):
        start = text.find(mark[0], start + 1)
    return len(text) - start if start >= 0 else 0


class Draft:
    """A `<think>` block is reasoning only at the very start, and its tags may come in pieces."""

    def __init__(self, listener: ChatListener) -> None:
        self.has_content = False
        self.has_reasoning = False
        self._listener = listener
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._field = "reasoning"
        self._inline: str | None = None
        self._state: Literal["start", "thinking", "after", "answer"] = "start"
        self._held = ""
        self._blanks: list[str] = []

    def reasoning(self, delta: str, field: str = "reasoning") -> None:
        if delta:
            self.has_reasoning, self._field = True, field
            self._reasoning.append(delta)
            self._listener.reasoning(delta)

    def content(self, content: JsonValue) -> bool:
        """Takes text or a list of parts, and says whether it held anything."""
        found = False
        for thought, delta in pieces_of(content):
            found |= bool(delta)
            if thought:
                self._inline = "parts"
                self.reasoning(delta)
            else:
                self._split(delta)
        self.has_content |= found
        return found

    def _split(self, delta: str) -> None:
        text, self._held = self._held + delta, ""
        if self._state == "start":
            start = text.lstrip()
            self._blanks.append(text[: len(text) - len(start)])  # set aside, as they may not end
            if start.startswith(OPEN):
                text, self._state, self._inline = start[len(OPEN) :], "thinking", "tag"
                self._blanks = []
            elif OPEN.startswith(start):
                self._held = start
                return
            else:
                text, self._state, self._blanks = "".join(self._blanks) + start, "answer", []
        if self._state == "thinking":
            thought, closed, text = text.partition(CLOSE)
            if not closed:
                cut = len(thought) - overlap(thought, CLOSE)
                thought, self._held = thought[:cut], thought[cut:]
            self.reasoning(thought, self._field)
            self._state = "after" if closed else "thinking"
        if self._state == "after" and (text := text.lstrip()):
            self._state = "answer"
        self._answer(text)

    def _answer(self, text: str) -> None:
        if text:
            self._text.append(text)
            self._listener.text(text)

    def message(self) -> JsonObject:
        """The assistant message, once everything has arrived."""
        held, self._held, self._blanks = "".join(self._blanks) + self._held, "", []
        if self._state == "thinking":
            self.reasoning(held, self._field)
        else:
            self._answer(held)
        message: JsonObject = {"role": "assistant", "content": "".join(self._text) or None}
        if self._reasoning:
            message[self._field] = "".join(self._reasoning)
            if self._inline:
                message[NOTES] = {"inline": self._inline}
        return message
