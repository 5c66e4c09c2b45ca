"""What one run adds to its session, folded from its events. The same events give the same turn."""

import re
from dataclasses import dataclass

from capability_runtime.protocol import events as ev
from capability_runtime.specs.content import said_in
from capability_runtime.specs.values import JsonObject, JsonValue, as_text, digest
from capability_runtime.views.transcripts import Transcripts


@dataclass(frozen=True, slots=True)
class Item:
    """An entry to be. A compaction's payload has `kept`, a count, in place of an entry's id."""

    type: str
    payload: JsonObject
    round: int
    model: str | None


class Turn:
    """Only the agent that the run starts with has a part in it."""

    def __init__(self, started: ev.RunStarted) -> None:
        self.run_id = started.run_id
        self.id = turn_id(started)
        self.items: list[Item] = []
        self.revisions = 0
        """How often `items` has changed other than by growing."""
        self.status: str | None = None
        """How the run has ended, if it has."""
        self._root = started.path
        self._own = re.compile(re.escape(started.path) + r"/(turn\[(\d+)\](?:/[^/]*\[(\d+)\])?)")
        self._transcripts = Transcripts()
        self._places: dict[str, int] = {}
        self._answers: set[int] = set()
        self._asked: set[str] = set()
        self._summaries: dict[str, str] = {}
        self._model: str | None = None
        self._is_stand_in = False

    def keepable(self) -> int:
        """Count the items that belong in the session now.

        The answer, and any attempt to put it right, are held back until the run has succeeded,
        since the host's validator may yet reject them.
        """
        if self.status == "success":
            return len(self.items)
        return min(self._answers, default=len(self.items))

    def apply(self, event: ev.Event) -> None:
        if isinstance(event, ev.Live):
            return
        if event.path == self._root:
            self._at_root(event)
        elif own := self._own.fullmatch(event.path):
            self._in_round(event, own[1], int(own[2]), own[3])
        elif event.path.startswith(f"{self._root}/compaction["):
            self._in_compaction(event)

    def _at_root(self, event: ev.Event) -> None:
        """A mocked or stubbed agent is one call, with no model's turns beneath it."""
        match event:
            case ev.RunFinished():
                self.status = event.status
            case ev.RunResumed():
                self.status = None
            case ev.Decided():
                self._transcripts.apply(event)
            case ev.CallStarted():
                self._is_stand_in = event.effect is not None
                if self._is_stand_in:
                    self._put("asked", "message", _from_user(event.input), 0)
            case ev.CallFinished(status="success") if self._is_stand_in:
                reply = {"role": "assistant", "content": as_text(event.output)}
                self._put("answered", "message", reply, 1)

    def _in_round(self, event: ev.Event, key: str, round: int, call: str | None) -> None:
        if isinstance(event, ev.ModelStarted | ev.ModelFinished):
            self._model = event.model or self._model
        transcript = self._transcripts.apply(event)
        if isinstance(event, ev.ToolStarted) and call is not None:
            reply = self._transcripts.by_path[self._root].entries[f"turn[{round}]"]
            self._put(f"{key} call", "tool_call", reply["tool_calls"][int(call)], round)
        elif transcript and isinstance(event, ev.ModelStarted):
            if key in self._asked or self._is_stand_in:
                self._drop_from(round)
            self._asked.add(key)
            for new in (f"{key}:{n}" for n in range(len(event.messages or ()))):
                self._put(new, "message", transcript.entries[new], round)
        elif transcript:
            self._put(key, "message", transcript.entries[key], round)

    def _in_compaction(self, event: ev.Event) -> None:
        match event:
            case ev.ModelFinished(status="success"):
                self._summaries[event.path] = as_text(event.output.get("content") or "")
            case ev.Decided(key="kept") if event.path in self._summaries:
                payload = {"summary": self._summaries[event.path], "kept": event.value}
                round = self.items[-1].round if self.items else -1
                self._put(event.path, "compaction", payload, round)

    def _put(self, key: str, type: str, payload: JsonObject, round: int) -> None:
        item = Item(type, payload, round, self._model)
        if (at := self._places.get(key)) is None:
            at = self._places[key] = len(self.items)
            self.items.append(item)
        elif (old := self.items[at]).payload != payload:  # it was tried again, to another end
            self.items[at] = Item(type, payload, old.round, self._model)
            self._drop_from(old.round + 1)
        is_answer = payload.get("role") == "assistant" and not payload.get("tool_calls")
        (self._answers.add if is_answer else self._answers.discard)(at)

    def _drop_from(self, round: int) -> None:
        self.items = [item for item in self.items if item.round < round]
        self._places = {key: at for key, at in self._places.items() if at < len(self.items)}
        self._answers = {at for at in self._answers if at < len(self.items)}
        self.revisions += 1


def turn_id(started: ev.RunStarted) -> str:
    return digest(f"{started.run_id} {started.ts:.3f}")[:8]  # a run's id can be used again


def _from_user(input: JsonValue) -> JsonObject:
    return {"role": "user", "content": said_in(input)}
