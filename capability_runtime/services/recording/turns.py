"""The model turns and tool results of one agent call, each taken once and in order."""

from collections import deque
from dataclasses import dataclass, field
from typing import TypeAlias

from capability_runtime.protocol import events as ev
from capability_runtime.specs import paths
from capability_runtime.specs.values import JsonObject

TurnEvent: TypeAlias = ev.ModelStarted | ev.ModelFinished | ev.ToolFinished


@dataclass(slots=True)
class Turn:
    """One request to the model, and what came of it."""

    request: ev.ModelStarted
    previous: "Turn | None"
    reply: ev.ModelFinished | None = None
    calls: dict[str, JsonObject] = field(default_factory=dict)
    """The reply's tool calls, by the paths at which they run."""
    results: dict[str, "Result"] = field(default_factory=dict)

    @property
    def is_summary(self) -> bool:
        return self.request.path.rpartition("/")[2].startswith("compaction[")


@dataclass(frozen=True, slots=True)
class Reply:
    turn: Turn
    event: ev.ModelFinished


@dataclass(frozen=True, slots=True)
class Result:
    turn: Turn
    call: JsonObject
    started: ev.CallStarted
    finished: ev.Finished


Entry: TypeAlias = Turn | Reply | Result | ev.CallFinished
"""A request, a reply, a tool's result, or the answer of a mock or a stub."""


def same_outcome(one: ev.Finished, other: ev.Finished) -> bool:
    return (one.status, one.output, one.error) == (other.status, other.output, other.error)


class Turns:
    def __init__(self) -> None:
        self.log: list[Entry] = []
        """All that happened. It only grows."""
        self.standing: dict[str, Turn] = {}
        """The conversation as it stands: a turn that is asked again drops all that followed it."""
        self.tools: dict[str, ev.ToolStarted] = {}
        self._known: dict[str, Result] = {}
        # A fork inherits turns, but hears again how a sub-agent or a refused call between them
        # ended. The later turns wait here for that.
        self._early: deque[TurnEvent] = deque()

    @property
    def last(self) -> Turn | None:
        return next(reversed(self.standing.values()), None)

    def hear(self, event: TurnEvent) -> None:
        is_due = self.last is not None and event.path in self.last.calls
        if self._early and not is_due:
            self._early.append(event)
        else:
            self._early.appendleft(event)
        while self._early and not self._overtakes(self._early[0]):
            self._take(self._early.popleft())

    def catch_up(self) -> None:
        """No result that is still missing will come."""
        while self._early:
            self._reuse_results()
            self._take(self._early.popleft())

    def close(self) -> None:
        self.catch_up()
        self._reuse_results()

    def _overtakes(self, event: TurnEvent) -> bool:
        if not isinstance(event, ev.ModelStarted) or event.path in self.standing:
            return False
        self._reuse_results()
        return self.last is not None and len(self.last.results) < len(self.last.calls)

    def _reuse_results(self) -> None:
        """A call that a turn makes again gets its recorded result, with no new event."""
        if turn := self.last:
            for path, call in turn.calls.items():
                old = None if path in turn.results else self._known.get(path)
                if old and old.call["function"] == call["function"]:
                    self._add_result(Result(turn, call, old.started, old.finished))

    def _take(self, event: TurnEvent) -> None:
        if isinstance(event, ev.ModelStarted):
            self._ask(event)
        elif isinstance(event, ev.ModelFinished):
            self._answer(event)
        elif (turn := self.standing.get(event.path.rpartition("/")[0])) and (
            call := turn.calls.get(event.path)
        ):
            started, old = self.tools[event.path], turn.results.get(event.path)
            # A run that is walked again says again how its sub-agents and refused calls ended.
            if started.effect or not (old and same_outcome(old.finished, event)):
                self._add_result(Result(turn, call, started, event))

    def _ask(self, request: ev.ModelStarted) -> None:
        old = self.standing.get(request.path)
        if old and not old.reply and old.request.hash == request.hash:
            return  # the same request, after an interruption
        while request.path in self.standing:
            self.standing.popitem()
        self.standing[request.path] = turn = Turn(request, self.last)
        self.log.append(turn)

    def _answer(self, reply: ev.ModelFinished) -> None:
        if not (turn := self.standing.get(reply.path)):
            return
        turn.reply = reply
        if reply.status == "success" and not turn.is_summary:
            calls = reply.output.get("tool_calls") or ()
            turn.calls.update(zip(paths.tool_calls(reply.path, calls), calls, strict=True))
        self.log.append(Reply(turn, reply))

    def _add_result(self, result: Result) -> None:
        path = result.finished.path
        result.turn.results[path] = result
        if result.finished.status in ("success", "failed"):
            self._known[path] = result
        if result.finished.status != "cancelled":  # which did nothing, and may yet run
            self.log.append(result)
