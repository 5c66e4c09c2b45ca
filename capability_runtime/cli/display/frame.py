"""Draws a run's progress as a tree that fits the terminal, however large the run is."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from rich.cells import chop_cells
from rich.text import Text

from capability_runtime.cli.display import words
from capability_runtime.cli.display.progress import LOOPS, Node
from capability_runtime.cli.streams import safe, styled

_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧"
_BAR = 20


@dataclass(frozen=True)
class _Detail:
    """How many of each are shown."""

    siblings: int
    items: int
    text_lines: int


_DETAILS = [
    _Detail(20, 6, 6),
    _Detail(12, 4, 2),
    _Detail(8, 4, 1),
    _Detail(4, 2, 1),
    _Detail(2, 1, 0),
]


def spinner() -> Text:
    return Text.assemble((_SPINNER[int(time.time() * 10) % len(_SPINNER)], "cyan"))


def draw(root: Node, width: int, height: int, *, is_moving: bool) -> list[Text]:
    for detail in _DETAILS:
        rows = list(islice(_Frame(detail, width, is_moving).rows(root, 0), height + 1))
        if len(rows) <= height:
            break
    for row in rows:
        row.truncate(width, overflow="ellipsis")
    return rows[:height]


class _Frame:
    def __init__(self, detail: _Detail, width: int, is_moving: bool) -> None:
        self._detail, self._width, self._is_moving = detail, width, is_moving
        self._now = time.time()

    def rows(self, node: Node, depth: int, prefix: str = "") -> Iterator[Text]:
        if node.kind in ("item", "branch"):  # a block is shown as the steps that it has reached
            going = [child for child in node.children if child.status == "running"]
            for child in going[: self._detail.siblings] or node.children[-1:]:
                yield from self.rows(child, depth, f"{prefix}{node.name} ")
            return
        yield self._row(node, depth, prefix)
        if node.parent and node.status in ("success", "skipped", "cancelled"):
            return
        if node.kind in LOOPS:
            yield from self._items(node, depth + 1)
        else:
            yield from self._steps(node, depth + 1)
        if node.text and self._is_moving:
            yield from self._text(node, depth + 1)

    def _items(self, loop: Node, depth: int) -> Iterator[Text]:
        if loop.status != "running":
            for item in [it for it in loop.children if it.path in loop.failed][-1:]:
                yield from self.rows(item, depth)
            return
        for item in islice(loop.active, self._detail.items):
            yield from self.rows(item, depth)
        if (more := len(loop.active) - self._detail.items) > 0:
            yield Text(f"{'  ' * depth}… and {more:,} more", "dim")

    def _steps(self, node: Node, depth: int) -> Iterator[Text]:
        """The latest, and before all others those that are still going."""
        shown = node.children
        if (hidden := len(shown) - self._detail.siblings) > 1:
            kept = set(sorted(shown, key=lambda it: it.status != "success")[hidden:])
            shown = [child for child in shown if child in kept]
            yield Text(f"{'  ' * depth}… {hidden:,} more", "dim")
        for child in shown:
            yield from self.rows(child, depth)

    def _text(self, node: Node, depth: int) -> Iterator[Text]:
        indent = "  " * depth + "│ "
        width = max(self._width - len(indent), 10)
        count = min(self._detail.text_lines, 6 if depth <= 2 else 1)
        lines = [
            piece
            for line in safe(node.text).expandtabs(4).split("\n")
            for piece in chop_cells(line, width)
        ]
        for line in lines[-count:] if count else ():
            yield Text.assemble((indent, "dim"), (line, "dim italic" if node.is_reasoning else ""))

    def _row(self, node: Node, depth: int, prefix: str) -> Text:
        is_going = node.status == "running"
        if not is_going:
            mark = words.mark(node.status)
        elif node.wait or not self._is_moving:
            mark = words.mark("pending")
        else:
            mark = spinner()
        name = node.name if node.arguments is None else str(node.capability)
        row = Text.assemble("  " * depth, mark, " ", styled(prefix, "dim"))
        row.append(safe(words.one_line(name)), "" if node.parent else "bold")
        if node.arguments is not None:
            row.append(
                safe(f"({words.one_line(node.arguments, max(self._width // 2, 10))})"), "dim"
            )
        elif node.capability not in (None, name):
            row.append(safe(f" {node.capability}"), "dim")
        if node.total is not None:
            row.append_text(self._bar(node))
        if facts := " · ".join(self._facts(node)):
            row.append(f"  {facts}", "dim")
        if node.error and node.error.startswith(f"{node.path}: ") and node.parent:
            row.append(safe("  " + words.one_line(node.error[len(node.path) + 2 :])), "red")
        return row

    def _bar(self, loop: Node) -> Text:
        done, total = len(loop.done), loop.total or 0
        if loop.kind == "repeat":  # its total is only a limit
            rounds = f"round {min(done + 1, total):,} of at most {total:,}"
            return Text(f"  {rounds if loop.status == 'running' else words.count(done, 'round')}")
        full = min(_BAR * done // total, _BAR) if total else _BAR
        colour = "cyan" if loop.status == "running" else words.style(loop.status)
        bar = Text.assemble("  ", ("━" * full, colour), ("╌" * (_BAR - full), "dim"))
        bar.append(f" {done:,}/{total:,}")
        return bar.append(f" {len(loop.failed):,} failed", "red") if loop.failed else bar

    def _facts(self, node: Node) -> Iterator[str]:
        if node.attempt > 1:
            yield f"attempt {node.attempt}"
        if (wait := node.wait) and wait.kind == "timer":
            yield f"{words.duration((wait.due_at or 0) - self._now)} left"
        elif wait:
            yield {"approval": "needs approval", "question": "needs an answer"}.get(
                wait.kind, "in doubt"
            )
        elif node.status in ("skipped", "cancelled", "abandoned"):
            yield node.status
        elif node.parent and node.status != "running":
            yield words.duration(node.ended_at - node.started_at)
        elif node.parent and self._is_moving and self._now - node.started_at >= 1:
            yield words.duration(self._now - node.started_at)
        if node.tokens and node.parent:
            yield words.count(node.tokens, "token")
