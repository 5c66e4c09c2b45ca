"""Shows a run on stderr while it goes: as a live tree on a terminal, and else as a few lines."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from rich.control import Control
from rich.live import Live
from rich.text import Text

from capability_runtime import Event
from capability_runtime import journal as ev
from capability_runtime.cli import keyboard
from capability_runtime.cli.display import words
from capability_runtime.cli.display.frame import draw
from capability_runtime.cli.display.progress import Node, Progress
from capability_runtime.cli.streams import Streams, styled

_MAX_ROWS = 30
_LOOP_LINE_S = 10.0


def can_draw(streams: Streams) -> bool:
    return streams.err.isatty() and streams.console.is_interactive


def view_for(streams: Streams) -> "View":
    return LiveView(streams) if can_draw(streams) else PlainView(streams)


class View:
    """Earlier events are folded in like any other, but are not news."""

    def __init__(self, streams: Streams) -> None:
        self.progress = Progress()
        self.is_stopping = False
        self._streams = streams
        self._old_seq: float = 0
        self._source: str | None = None

    def skip_to(self, seq: int) -> None:
        self._old_seq = seq

    def skip_to_fork(self, source: str) -> None:
        self._old_seq, self._source = float("inf"), source

    def see(self, event: Event) -> None:
        self.progress.apply(event)
        if isinstance(event, ev.RunForked) and event.source == self._source:
            self._old_seq = 0
        if event.seq and event.seq > self._old_seq:
            self._tell(event)

    def _tell(self, event: Event) -> None:
        """Something new has been journalled."""

    def sleeping(self, due_at: float) -> None:
        """The run is parked on timers, and will be resumed then."""

    def abandon(self) -> None:
        """Leaves the terminal usable. A signal handler calls this, so it may take no lock."""

    @contextmanager
    def shown(self) -> Iterator[None]:
        yield

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Leaves the terminal to a question."""
        yield


class PlainView(View):
    """The run's id, its outermost steps, retries, and now and then how far a long loop is."""

    _told_at = 0.0

    def _tell(self, event: Event) -> None:
        if line := self._line(event):
            self._told_at = event.ts
            self._streams.say(line)

    def _line(self, event: Event) -> str | None:
        node = self.progress.nodes.get(event.path)
        match event:
            case ev.RunStarted():
                return f"run {event.run_id}: {event.capability} started"
            case ev.RunResumed():
                return f"run {event.run_id}: {event.path} resumed"
            case ev.RunForked():
                return f"run {event.run_id}: forked from {event.source} at {event.step}"
            case ev.StepRetrying() if node and node.parent is self.progress.root:
                error = words.one_line(str(event.error).removeprefix(f"{node.path}: "))
                return f"{node.path}: attempt {event.attempt}, after {error}"
            case ev.StepFinished() | ev.ToolFinished() if (
                node and node.parent is self.progress.root
            ):
                facts = [event.status, words.duration(node.ended_at - node.started_at)]
                if node.kind == "for_each" and node.total is not None:
                    facts.append(f"{len(node.done):,}/{node.total:,} items")
                tool = "" if node.arguments is None else f" ({node.capability})"
                return f"{node.path}{tool}: {', '.join(facts)}"
            case ev.ItemFinished() if node and event.ts - self._told_at > _LOOP_LINE_S:
                loop = [it for it in node.lineage() if it.total is not None][-1:]
                return "".join(f"{it.path}: {len(it.done):,}/{it.total:,} items" for it in loop)
        return None

    def sleeping(self, due_at: float) -> None:
        left = words.duration(due_at - time.time())
        self._streams.say(f"sleeping until {words.moment(due_at)} ({left})")


class LiveView(View):
    """Frames are drawn by the clock, not by event, so a fast run pays for few."""

    frame_s = 0.1

    def __init__(self, streams: Streams) -> None:
        super().__init__(streams)
        self._live: Live | None = None
        self._muting = ExitStack()
        self._is_paused = False

    def abandon(self) -> None:
        self._muting.close()
        self._streams.err.write(f"{Control.show_cursor(True)}\n")

    @contextmanager
    def shown(self) -> Iterator[None]:
        with self._streams.prints_held() as self._prints:
            self._timer = asyncio.get_running_loop().call_later(self.frame_s, self._tick)
            try:
                yield
            finally:
                self._timer.cancel()
                self._erase()
        if rows := self.progress.root and self._last_rows(self.progress.root):
            self._streams.say(Text("\n").join(rows))

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._make_room()
        self._is_paused = True
        try:
            yield
        finally:
            self._is_paused = False
            self._streams.say()

    def _make_room(self) -> None:
        self._erase()

    def _erase(self) -> None:
        if live := self._live:
            self._live = None
            live.stop()
            self._muting.close()
        self._let_prints_out()

    def _let_prints_out(self) -> None:
        if lines := self._prints.take():
            self._streams.say(lines.removesuffix("\n"))

    def _tick(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(self.frame_s, self._tick)
        root, console = self.progress.root, self._streams.console
        if self._is_paused or root is None:
            return
        if self._live is None:
            self._live = Live(
                console=console,
                auto_refresh=False,
                transient=True,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self._muting.enter_context(keyboard.muted())
            self._live.start()
        width, height = console.width - 1, max(min(console.height - 3, _MAX_ROWS), 1)
        self._live.update(Text("\n", no_wrap=True).join(self._rows(root, width, height)))
        self._let_prints_out()
        self._live.refresh()

    def _last_rows(self, root: Node) -> list[Text]:
        """What stays on the screen."""
        return draw(root, self._streams.console.width, _MAX_ROWS, is_moving=False)

    def _rows(self, root: Node, width: int, height: int) -> list[Text]:
        facts = [f"run {self.progress.run_id}", words.duration(time.time() - root.started_at)]
        facts += filter(None, [*words.spending(self.progress.usage), self.progress.queue_note()])
        footer = styled(" · ".join(facts), "dim")
        if self.is_stopping:
            footer = Text("Stopping. Ctrl-C again stops at once.", "yellow")
        footer.truncate(width, overflow="ellipsis")
        return [*draw(root, width, height, is_moving=True), footer]
