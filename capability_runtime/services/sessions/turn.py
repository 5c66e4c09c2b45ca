"""Builds a run's turn from its events, and writes it into the run's session exactly once."""

from dataclasses import dataclass

from capability_runtime.protocol import events as ev
from capability_runtime.services.sessions.tree import SessionCache, of_run
from capability_runtime.specs import paths
from capability_runtime.specs.content import user_message
from capability_runtime.specs.values import JsonObject, as_text, canonical, digest
from capability_runtime.views.transcripts import Transcripts


@dataclass(frozen=True, slots=True)
class Item:
    """A future entry. A compaction's payload has the count `kept` in place of an entry's id."""

    type: str
    payload: JsonObject
    round: int
    model: str | None


class Turn:
    """What a run adds to its session. Only the agent that the run starts with takes part."""

    def __init__(self, started: ev.RunStarted) -> None:
        self.run_id = started.run_id
        self.id = turn_id(started)
        self.items: list[Item] = []
        self.revisions = 0
        """How often `items` has changed other than by growing."""
        self.status: str | None = None
        """How the run has ended, if it has."""
        self._root = started.path
        self._transcripts = Transcripts()
        self._positions: dict[str, int] = {}
        self._answers: set[int] = set()
        self._asked: set[str] = set()
        self._summaries: dict[str, str] = {}
        self._model: str | None = None
        self._is_stubbed = False

    def writable_count(self) -> int:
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
        elif (turn := paths.as_turn(event.path)) and turn.agent == self._root:
            self._in_round(event, turn, None)
        elif (call := paths.as_tool_call(event.path)) and call.turn.agent == self._root:
            self._in_round(event, call.turn, call.position)
        elif paths.compacting_agent(event.path) == self._root:
            self._in_compaction(event)

    def _at_root(self, event: ev.Event) -> None:
        """Apply an event of the root call. A mocked or stubbed agent has no model turns."""
        match event:
            case ev.RunFinished():
                self.status = event.status
            case ev.RunResumed():
                self.status = None
            case ev.Decided():
                self._transcripts.apply(event)
            case ev.CallStarted():
                self._is_stubbed = event.effect is not None
                if self._is_stubbed:
                    asked = {"role": "user", "content": user_message(event.input)}
                    self._put("asked", "message", asked, 0)
            case ev.CallFinished(status="success") if self._is_stubbed:
                reply = {"role": "assistant", "content": as_text(event.output)}
                self._put("answered", "message", reply, 1)

    def _in_round(self, event: ev.Event, turn: paths.Turn, call: int | None) -> None:
        key, round = event.path.removeprefix(f"{self._root}/"), turn.number
        if isinstance(event, ev.ModelStarted | ev.ModelFinished):
            self._model = event.model or self._model
        transcript = self._transcripts.apply(event)
        if isinstance(event, ev.ToolStarted) and call is not None:
            entries = self._transcripts.by_path[self._root].entries
            reply = entries[turn.path.removeprefix(f"{self._root}/")]
            self._put(f"{key} call", "tool_call", reply["tool_calls"][call], round)
        elif transcript and isinstance(event, ev.ModelStarted):
            if key in self._asked or self._is_stubbed:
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
        if (at := self._positions.get(key)) is None:
            at = self._positions[key] = len(self.items)
            self.items.append(item)
        elif (old := self.items[at]).payload != payload:  # it was tried again, to another end
            self.items[at] = Item(type, payload, old.round, self._model)
            self._drop_from(old.round + 1)
        is_answer = payload.get("role") == "assistant" and not payload.get("tool_calls")
        (self._answers.add if is_answer else self._answers.discard)(at)

    def _drop_from(self, round: int) -> None:
        self.items = [item for item in self.items if item.round < round]
        self._positions = {key: at for key, at in self._positions.items() if at < len(self.items)}
        self._answers = {at for at in self._answers if at < len(self.items)}
        self.revisions += 1


def turn_id(started: ev.RunStarted) -> str:
    return digest(f"{started.run_id} {started.ts:.3f}")[:8]  # a run's id can be used again


class SessionWriter:
    """Writes a turn into its session, each entry once, however often the run is resumed.

    An entry's mark is a hash of its content and of the mark before it. So a resumed run finds what
    it has already written, and a run that takes another course branches off where it differs.
    """

    def __init__(
        self, cache: SessionCache, turn: Turn, start: str | None, cwd: str | None = None
    ) -> None:
        """`start` is the leaf that the run found, or `None` if the session could not be made.

        `cwd` is the workspace in which the turn is taken.
        """
        self._cache, self._turn, self._start = cache, turn, start
        self._run = {"id": turn.run_id, "turn": turn.id}
        if cwd and cwd != cache.key.workspace:
            self._run["cwd"] = cwd
        self._revisions = turn.revisions
        self._written: list[tuple[str, str]] = []
        """The mark and the entry's id for each item so far."""

    async def catch_up(self) -> None:
        """Write the turn's items that the session does not have yet."""
        turn = self._turn
        if self._revisions != turn.revisions:
            self._revisions, self._written = turn.revisions, []
        if len(self._written) < (writable := turn.writable_count()):
            tree = await self._cache.refresh()  # a write that failed may have got through
            if tree.leaf is None:  # there is no session yet, or its file has been taken away
                self._start, self._written = None, []
        for item in turn.items[len(self._written) : writable]:
            mark = self._next_mark(item)
            id = self._cache.tree.marks.get(mark) or await self._write(item, mark)
            self._written.append((mark, id))
        if turn.status and writable < len(turn.items):
            del self._written[writable:]
            await self._take_back(turn.items[writable])

    def _next_mark(self, item: Item) -> str:
        before = self._written[-1][0] if self._written else self._turn.id
        mark = digest(before + item.type + canonical(item.payload))[:16]
        while mark in self._cache.tree.taken_back:  # it has to be written anew
            mark = digest(mark)[:16]
        return mark

    async def _take_back(self, answer: Item) -> None:
        """Branch off before an answer that was written before a crash and rejected after it."""
        tree, mark = self._cache.tree, self._next_mark(answer)
        written = tree.marks.get(mark)
        if written and tree.leaf and of_run(tree[tree.leaf], "turn") == self._turn.id:
            branch = tree.new("branch", {"from": tree.leaf}, tree[written]["parent_id"])
            await self._cache.append([{**branch, "run": {**self._run, "takes_back": mark}}])

    async def _write(self, item: Item, mark: str) -> str:
        leaf, tree = await self._cache.begin(), self._cache.tree
        parent = self._written[-1][1] if self._written else self._start or tree.entries[0]["id"]
        run = self._run
        if parent != leaf and (other := self._concurrent_leaf(parent)):
            merge = {**tree.new("merge", {"id": other}, parent), "run": run}
            await self._cache.append([merge])
            parent = merge["id"]
        payload = self._compaction(item) if item.type == "compaction" else item.payload
        entry = tree.new(item.type, payload, parent, item.model)
        await self._cache.append([{**entry, "run": {**run, "mark": mark}}])
        return str(entry["id"])

    def _concurrent_leaf(self, parent: str) -> str | None:
        """Return the last entry that others wrote while this turn was parked, if any."""
        tree = self._cache.tree
        line = tree.lineage(tree.leaf)
        ours = {entry["id"] for entry in tree.lineage(parent)}
        others = (entry["id"] for entry in reversed(line) if of_run(entry, "turn") != self._turn.id)
        return next((id for id in others if id not in ours), None)

    def _compaction(self, item: Item) -> JsonObject:
        so_far = zip(self._turn.items, self._written, strict=False)
        messages = [id for earlier, (_, id) in so_far if earlier.type == "message"]
        kept = messages[max(0, len(messages) - item.payload["kept"]) :]
        return {"summary": item.payload["summary"], "first_kept_id": kept[0] if kept else None}
