"""One turn of a chat: finished lines scroll away, and only what still changes is redrawn."""

import json
import time
from collections.abc import Iterable

from rich.console import Console
from rich.text import Text

from capability_runtime import Event
from capability_runtime import journal as ev
from capability_runtime.cli.display import talk, words
from capability_runtime.cli.display.frame import draw, spinner
from capability_runtime.cli.display.progress import Node
from capability_runtime.cli.display.views import LiveView
from capability_runtime.cli.streams import Streams, styled


def show(console: Console, lines: Iterable[Text]) -> None:
    with console:  # one write
        for line in lines:
            console.print(line, soft_wrap=bool(line.no_wrap))


class ChatView(LiveView):
    frame_s = 0.05

    def __init__(self, streams: Streams) -> None:
        super().__init__(streams)
        self._ready: list[Text] = []
        self._began: dict[str, float] = {}
        self._last_block = "question"
        self._begin_reply()

    @property
    def ends_in_a_gap(self) -> bool:
        return self._last_block == "gap"

    def _begin_reply(self) -> None:
        self._prose, self._streamed, self._partial = talk.Prose(), "", ""
        self._has_begun = False

    def see(self, event: Event) -> None:
        super().see(event)
        if isinstance(event, ev.TextDelta) and self._is_own(event, "turn["):
            self._write(event.text)
        elif isinstance(event, ev.StreamRestarted) and self._is_own(event, "turn["):
            self._void("The reply broke off, and is asked for again.")

    def _tell(self, event: Event) -> None:
        match event:
            case ev.ModelFinished(status="success") if self._is_own(event, "turn["):
                self._end_reply(event.output.get("content") or event.output.get("refusal") or "")
            case ev.ModelFinished() if self._is_own(event, "turn["):
                self._end_reply(self._streamed)
            case ev.ModelFinished(status="success") if self._is_own(event, "compaction["):
                self._add("note", Text("Earlier turns were summed up to make room.", "dim italic"))
            case ev.ToolStarted():
                self._began[event.path] = event.ts  # after any approval
            case ev.ToolFinished() if self._is_own(event, "turn["):
                self._add("tools", *self._ended_call(event))
            case ev.RunFinished(status="success") if self._is_unsaid(event.output):
                self._end_reply(_as_text(event.output, indent=2))

    def _is_own(self, event: Event, kind: str) -> bool:
        """Whether it is the agent's own, and not that of one which it has called."""
        root = self.progress.root
        rest = event.path.removeprefix(f"{root.path}/") if root else ""
        return rest.startswith(kind) and rest.count("/") == isinstance(event, ev.ToolFinished)

    def _is_unsaid(self, output: object) -> bool:
        """A mock's answer does not stream, nor does a structured one as text."""
        return self._last_block != "reply" and output is not None

    def _write(self, text: str) -> None:
        self._streamed += text
        *lines, self._partial = (self._partial + text).split("\n")
        for line in lines:
            if line.strip() or self._has_begun:
                self._has_begun = True
                self._add("reply", self._prose.take(line))

    def _end_reply(self, content: object) -> None:
        text = _as_text(content)
        if not text.strip().startswith(self._streamed.strip()):
            self._void("The whole reply:")
        if not self._streamed and text.startswith("{"):
            text = _indented(text)
        self._write(text.lstrip("\n")[len(self._streamed.lstrip("\n")) :])
        if self._partial.strip():
            self._write("\n")
        self._begin_reply()

    def _void(self, why: str) -> None:
        if self._has_begun:
            self._add("note", Text(why, "dim italic"))
        self._begin_reply()

    def _ended_call(self, event: ev.ToolFinished) -> list[Text]:
        node, width = self.progress.nodes[event.path], self._streams.console.width
        head = talk.call_line(
            words.mark(event.status), event.capability, node.arguments or "", width
        )
        if (took_s := event.ts - self._began.get(event.path, event.ts)) >= 1:
            head.append(f"  {words.duration(took_s)}", "dim")
        said = {
            "success": _as_text(event.output),
            "failed": (event.error or "").removeprefix(f"{event.path}: "),
            "abandoned": "cut off while it ran; it may or may not have taken effect",
        }.get(event.status, event.status)
        is_error = event.status in ("failed", "abandoned")
        return [head, talk.result_line(said, width, is_error=is_error)]

    def _add(self, block: str, *lines: Text) -> None:
        if block != self._last_block and self._last_block != "gap":
            self._ready.append(Text())
        self._last_block = block
        self._ready += lines

    def _let_prints_out(self) -> None:
        super()._let_prints_out()
        lines, self._ready = self._ready, []
        if lines:
            show(self._streams.console, lines)

    def _make_room(self) -> None:
        self._add("gap")  # a question leaves an empty line after it
        super()._make_room()

    def _last_rows(self, root: Node) -> list[Text]:
        return []

    def _rows(self, root: Node, width: int, height: int) -> list[Text]:
        rows = [] if self._last_block == "gap" else [Text()]
        if self._partial.strip() and not self.is_stopping:
            shown = self._prose.peek(self._partial[-width * height * 4 :])
            lines = shown.wrap(self._streams.console, width + 1, no_wrap=False)
            return [*(() if self._last_block == "reply" else rows), *lines][-height:]
        calls = [child for child in root.children if child.status == "running"]
        if calls and self._last_block == "tools":
            rows = []
        for call in calls:
            rows += draw(call, width, max(height // len(calls), 1), is_moving=True)
        if self.is_stopping:
            rows.append(Text("Stopping. Ctrl-C again leaves at once.", "yellow"))
        elif not calls:
            doing = self.progress.queue_note() or (root.text[-400:] if root.is_reasoning else "")
            seconds = f" {time.time() - root.started_at:.0f}s "
            tail = words.one_line(doing, 400)[-max(width - 12, 1) :]
            rows.append(Text.assemble(spinner(), (seconds, "dim"), styled(tail, "dim italic")))
        for row in rows:
            row.truncate(width, overflow="ellipsis")
        return rows[-height:]


def _as_text(value: object, indent: int | None = None) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=indent)


def _indented(text: str) -> str:
    try:
        return _as_text(json.loads(text), indent=2)
    except (ValueError, RecursionError):
        return text
