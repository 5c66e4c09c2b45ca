"""What the folder of one agent call holds: its numbered artifacts, and its metadata."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from capability_runtime.protocol import events as ev
from capability_runtime.services.recording import items, pictures
from capability_runtime.services.recording.calls import AgentCall, Calls
from capability_runtime.services.recording.files import as_json, iso_time
from capability_runtime.services.recording.redaction import pictures_in, redacted, safe_settings
from capability_runtime.services.recording.turns import Reply, Result, Turn
from capability_runtime.specs.values import JsonObject, JsonValue

FORMAT = "caprt.trajectory"
VERSION = 1


@dataclass(frozen=True, slots=True)
class Artifact:
    """A file that never changes. It is rendered only if it is missing."""

    name: str
    render: Callable[[], bytes]


class Trajectory:
    def __init__(self, call: AgentCall, calls: Calls) -> None:
        self.call, self._calls = call, calls
        self._artifacts: list[Artifact] = []
        self._entries = self._turn = self._turns_used = 0

    @property
    def identity(self) -> JsonObject:
        """What tells this call from all others, even from that of an earlier run with its id."""
        created_at = iso_time(self.call.created_at)
        return {
            "run_id": self.call.started.run_id,
            "path": self.call.path,
            "created_at": created_at,
        }

    def metadata(self, id: str) -> JsonObject:
        call, fork, ending = self.call, self._calls.fork, self.call.ending
        started = call.started
        content = {
            "kwargs": {
                "capability": started.capability,
                "model": call.model,
                "input": started.input,
            },
            "output": ending and ending.output,
            "error": ending and ending.error,
            # Not while it runs, or each turn would write the whole conversation again.
            "new_items": [] if call.status == "running" else list(items.new_items(call)),
        }
        return {
            "format": FORMAT,
            "version": VERSION,
            "trajectory_id": id,
            **self.identity,
            "owner": self._calls.started.owner,
            "completed_at": iso_time(ending.ts) if ending else None,
            "status": call.status,
            "error_code": ending and ending.error_code,
            "waits": [
                {"id": it.id, "kind": it.kind, "path": it.path} for it in call.waits.values()
            ],
            "parent_path": call.parent and call.parent.path,
            "forked_from": fork and fork.source,
            "last_seq": call.last_seq,
            "total_turns": self._turns_used,
            "total_usage": _usage(call.usage.to_dict()),
            **redacted(content),
        }

    def artifacts(self) -> list[Artifact]:
        """All so far. The list only grows."""
        for entry in self.call.turns.log[self._entries :]:
            self._entries += 1
            if isinstance(entry, Turn):
                self._request(entry)
                continue
            if isinstance(entry, Reply):
                self._reply(entry)
            elif isinstance(entry, Result):
                self._result(entry)
            else:
                self._pictures("image", [self.call.started.input, entry.output])
                self._json("agent_response", entry, response={"output": [items.said(entry.output)]})
            self._turn += 1
        return self._artifacts

    def _request(self, turn: Turn) -> None:
        request, messages = turn.request, items.new_messages(self.call, turn)
        kwargs: JsonObject = {"model": request.model, "messages": messages}
        if request.tools is not None:
            kwargs |= {"tools": request.tools, "settings": safe_settings(request.settings or {})}
        self._json("api_start", request, kwargs=kwargs)
        self._pictures("image", messages)

    def _reply(self, reply: Reply) -> None:
        event = reply.event
        about = {"model": event.model, "usage": _usage(event.usage or {})}
        message = items.public(event.output) if event.status == "success" else None
        result = {**about, "message": message, **(event.metadata or {})}
        self._json("api_result", event, **_ending(event), result=result)
        if message is not None and not reply.turn.is_summary:
            output = list(items.reply_items(message))
            self._json("agent_response", event, response={**about, "output": output})

    def _result(self, result: Result) -> None:
        started, finished = result.started, result.finished
        is_computer = started.capability == items.COMPUTER
        self._pictures("screenshot" if is_computer else "image", finished.output)
        self._json(
            "computer_call_result" if is_computer else "function_call_result",
            finished,
            **_ending(finished),
            capability=started.capability,
            input=started.input,
            item=items.call_item(result.call),
            result=[items.result_item(result)],
        )
        marks = pictures.marks_of(started.input) if is_computer else []
        if marks and (screen := _looked_at(result.turn) or _screenshot(result)):
            self._add("screenshot_action.png", partial(pictures.marked, screen, marks))

    def _pictures(self, name: str, value: JsonValue) -> None:
        for url in pictures_in(value):
            self._add(f"{name}.png", partial(pictures.png, url))

    def _json(self, name: str, event: ev.Event, **fields: JsonValue) -> None:
        head = {"time": iso_time(event.ts), "path": event.path}
        self._add(f"{name}.json", lambda: as_json(head | redacted(fields)))

    def _add(self, name: str, render: Callable[[], bytes]) -> None:
        name = f"turn_{self._turn:03}/{len(self._artifacts):04}_{name}"
        self._artifacts.append(Artifact(name, render))
        self._turns_used = self._turn + 1


def _looked_at(turn: Turn) -> str | None:
    """The last screenshot in the request that this turn answered."""
    earlier = turn.previous
    while earlier:
        for path in reversed(earlier.calls):
            if path in earlier.results and (url := _screenshot(earlier.results[path])):
                return url
        earlier = earlier.previous
    return None


def _screenshot(result: Result) -> str | None:
    is_computer = result.started.capability == items.COMPUTER
    return next(pictures_in(result.finished.output), None) if is_computer else None


def _ending(event: ev.Finished) -> JsonObject:
    return {"status": event.status, "error": event.error, "error_code": event.error_code}


def _usage(usage: JsonObject) -> JsonObject:
    return {name: figure for name, figure in usage.items() if figure is not None}
