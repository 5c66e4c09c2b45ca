"""Each agent call's conversation, put together again from the events that hold its messages."""

from dataclasses import dataclass, field

from capability_runtime.protocol import events as ev
from capability_runtime.specs.content import images_in, text_in, tool_error
from capability_runtime.specs.values import JsonObject


@dataclass(slots=True)
class Transcript:
    """All that was said in one agent call, whole: nothing is paged, pruned or summed up."""

    path: str
    system: str | None = None
    tools: list[JsonObject] = field(default_factory=list)
    entries: dict[str, JsonObject] = field(default_factory=dict)
    """Messages in order, by where they came from: `turn[1]` is a reply, `turn[1]/NAME[0]` a tool's
    result, and `turn[1]:0` a message that was new in that turn's request. Results are in the order
    in which they ended."""

    @property
    def messages(self) -> list[JsonObject]:
        return list(self.entries.values())


class Transcripts:
    """A turn that is asked again with another outcome replaces all that had followed it."""

    def __init__(self) -> None:
        self.by_path: dict[str, Transcript] = {}
        self._attachments: dict[tuple[str, str], JsonObject] = {}
        self._asked: set[str] = set()

    def apply(self, event: ev.Event) -> Transcript | None:
        """The transcript that the event has changed, if any."""
        if isinstance(event, ev.Decided) and event.key.startswith("attachment "):
            self._attachments[event.path, event.key.removeprefix("attachment ")] = event.value
        if not isinstance(event, ev.ModelStarted | ev.ModelFinished | ev.ToolFinished):
            return None
        # By position and not by name, since a tool may be called `turn` too.
        path, *rest = event.path.rsplit("/", 2 if isinstance(event, ev.ToolFinished) else 1)
        if not (key := "/".join(rest)).startswith("turn["):
            return None  # a compaction's summary
        transcript = self.by_path.setdefault(path, Transcript(path))
        if isinstance(event, ev.ModelStarted):
            self._ask(transcript, key, event)
        elif isinstance(event, ev.ToolFinished) and event.status in ("success", "failed"):
            result = {"role": "tool", "tool_call_id": event.call_id, "content": _result(event)}
            transcript.entries[key] = result
        elif event.status == "success":
            transcript.entries[key] = event.output
        else:
            return None
        return transcript

    def _ask(self, transcript: Transcript, key: str, event: ev.ModelStarted) -> None:
        if event.path in self._asked:
            number = _turn_number(key)
            kept = (item for item in transcript.entries.items() if _turn_number(item[0]) < number)
            transcript.entries = dict(kept)
        self._asked.add(event.path)
        transcript.system = event.system or transcript.system
        transcript.tools = event.tools or transcript.tools
        for n, message in enumerate(event.messages or ()):
            transcript.entries[f"{key}:{n}"] = self._with_attachments(transcript.path, message)

    def _with_attachments(self, path: str, message: JsonObject) -> JsonObject:
        if not isinstance(parts := message.get("content"), list):
            return message
        return {**message, "content": [self._attached(path, part) for part in parts]}

    def _attached(self, path: str, part: JsonObject) -> JsonObject:
        match part:
            case {"type": "attachment", "name": str(name)}:
                return self._attachments.get((path, name), part)
        return part


def _turn_number(key: str) -> int:
    return int(key[len("turn[") : key.index("]")])


def _result(event: ev.ToolFinished) -> object:
    if event.status == "failed":
        return tool_error(event.path, event.error_code, event.error)
    return event.output if images_in(event.output) else text_in(event.output)
