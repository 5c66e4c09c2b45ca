"""What the inspector shows of a run beyond its snapshot, folded from its events."""

from collections import defaultdict, deque
from functools import partial

from capability_runtime.errors import NotFoundError
from capability_runtime.protocol import events as ev
from capability_runtime.server.inspector.screens import Screens
from capability_runtime.services.ui import Snapshot
from capability_runtime.specs.content import images_in, said_in, text_in
from capability_runtime.specs.results import NodeReport
from capability_runtime.specs.values import JsonObject
from capability_runtime.views.transcripts import Transcripts

LOG_LINES = 200
_LOGGED = (
    ev.StepRetrying | ev.WaitOpened | ev.WaitAnswered | ev.WaitWithdrawn | ev.Custom
    | ev.SkillUsed | ev.SkillAdded | ev.SkillDropped | ev.RunForked | ev.RunResumed
)  # fmt: skip


class Dossier:
    def __init__(self) -> None:
        self.snapshot, self.screens = Snapshot(), Screens()
        self.specs: JsonObject = {}
        self.pauses: list[tuple[float, float]] = []
        """From when to when nobody drove the run."""
        self._transcripts = Transcripts()
        self._logs = defaultdict[str, deque[ev.Event]](partial(deque, maxlen=LOG_LINES))
        self._last_ts = 0.0

    def apply(self, event: ev.Event) -> None:
        self.snapshot.apply(event)
        self.screens.apply(event)
        self._transcripts.apply(event)
        if isinstance(event, ev.RunPinned):
            self.specs = event.specs if event.settings is not None else self.specs | event.specs
        if isinstance(event, ev.RunResumed):
            self.pauses.append((self._last_ts, event.ts))
        if isinstance(event, _LOGGED):
            self._logs[event.path].append(event)
        self._last_ts = event.ts

    def node(self, path: str) -> NodeReport:
        if not (node := self.snapshot.node(path)):
            raise NotFoundError(f"this run has nothing at '{path:.200}'")
        return node

    def details(self, path: str) -> JsonObject:
        node = self.node(path)
        pinned = self.specs.get(node.capability or "")
        return {
            **node.to_dict(),
            "description": pinned and pinned["spec"].get("description"),
            "log": [event.to_dict() for event in self._logs.get(path, ())],
            "has_conversation": self._speaker(node) in self._transcripts.by_path,
            "screens": self.screens.within(path),
        }

    def conversation(self, path: str) -> JsonObject:
        """An agent call's, or for one of its turns, that as far as the turn's reply."""
        agent = self._speaker(self.node(path))
        if not (transcript := self._transcripts.by_path.get(agent)):
            raise NotFoundError(f"no model was asked at '{path:.200}'")
        entries = [_entry(agent, key, message) for key, message in transcript.entries.items()]
        if not any(":" in key for key in transcript.entries):  # an end user sees no request
            asked = {"role": "user", "content": said_in(self.node(agent).input or {})}
            entries.insert(0, _entry(agent, "turn[0]:0", asked))
        if agent != path:
            own = [n for n, entry in enumerate(entries) if entry["path"] == path]
            entries = entries[: own[-1] + 1] if own else entries
        return {"system": transcript.system, "tools": transcript.tools, "entries": entries}

    @staticmethod
    def _speaker(node: NodeReport) -> str:
        agent, _, key = node.path.rpartition("/")
        return agent if node.kind == "model" and key.startswith("turn[") else node.path


def _entry(agent: str, key: str, message: JsonObject) -> JsonObject:
    """A tool's pictures are only counted. A long task has hundreds, and each is fetched if seen."""
    is_result = "/" in key
    pictures = images_in(message.get("content")) if is_result else []
    return {
        "key": key,
        "path": f"{agent}/{key if is_result else key.partition(':')[0]}",
        "message": {**message, "content": text_in(message["content"])} if pictures else message,
        "pictures": len(pictures),
    }
