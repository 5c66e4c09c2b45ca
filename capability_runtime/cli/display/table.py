"""Rows in columns, one line each, so that they can be read by people and by `cut` or `awk`."""

from collections.abc import Sequence

from rich.text import Text

from capability_runtime.cli.display import words
from capability_runtime.cli.streams import Streams, styled


def table(
    streams: Streams, heads: Sequence[str], rows: Sequence[Sequence[Text | str | None]]
) -> None:
    """A column with nothing in it is left out. On a terminal, the last one is cut to fit."""
    used = [n for n in range(len(heads)) if any(row[n] for row in rows)]
    cells = [
        [Text(heads[n], "dim") for n in used],
        *([_cell(row[n]) for n in used] for row in rows),
    ]
    widths = [max(row[n].cell_len for row in cells) for n in range(len(used) - 1)]
    room = max(streams.page.width - sum(widths) - 2 * len(widths), 20)
    for row in cells:
        for cell, width in zip(row, widths, strict=False):
            cell.pad_right(width - cell.cell_len)
        if streams.out.isatty():
            row[-1].truncate(room, overflow="ellipsis")
    streams.page.print(Text("\n").join(Text("  ").join(row) for row in cells))


def _cell(value: Text | str | None) -> Text:
    return value if isinstance(value, Text) else styled(words.one_line(value or ""))
