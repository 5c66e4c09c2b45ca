"""Writes a Mermaid flowchart in which any text stays text."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count

_SHAPES = {"agent": "([{}])", "workflow": "[[{}]]", "control": "{{{{{}}}}}", "ask": "[/{}/]"}
_SHAPES |= dict.fromkeys(("value", "sleep", "fail"), "({})")
_STYLES = {
    "agent": "fill:#e4dcfa,stroke:#6f55b8,color:#111",
    "function": "fill:#dcebfa,stroke:#3d75ad,color:#111",
    "workflow": "fill:#dcf3e3,stroke:#3b8a55,color:#111",
    "plain": "fill:#f3f3f3,stroke:#777,color:#111",
    "fail": "fill:#fadcdc,stroke:#b84444,color:#111",
    "person": "fill:#ffe9b8,stroke:#b87d00,color:#111",
    "conditional": "stroke-dasharray:6 4",
    "box": "fill:#88888814,stroke:#999",
}
# Quotes do not stop Mermaid from finding Markdown, HTML, icons, formulas and its own statements.
_SPECIAL = re.compile(
    r"[^\w ,.()'=?/:-]|:(?! )|(?<![^\W_])[_-]|[_.](?![^\W_])|(?<=direction) |(?<=www)\."
)
# These it finds even after it has decoded them, so an invisible word joiner must break them up.
_STUBBORN = re.compile(r"(?<=\$)(?=\$)|(?<=:)(?=fa-)|(?<=\\)(?=n)|(?<=ﬂ)(?=°)|(?<=¶)(?=ß)")


class Flowchart:
    """Names are made up here, so users' text stands only in labels."""

    def __init__(self) -> None:
        self._lines, self._indent = ["flowchart TB"], "  "
        self._names = (f"n{n}" for n in count(1))
        self._styled: dict[str, list[str]] = {style: [] for style in _STYLES}

    def node(self, shape: str, title: str, notes: Sequence[str], *styles: str) -> str:
        label = "<br>".join([f"<b>{_escape(title)}</b>", *map(_escape, notes)])
        name = self._name(*styles)
        self._add(name + _SHAPES.get(shape, "[{}]").format(f'"{label}"'))
        return name

    def edge(self, start: str, end: str, label: str = "", arrow: str = "-->") -> None:
        self._add(
            f'{start} {arrow}|"{_escape(label)}"| {end}' if label else f"{start} {arrow} {end}"
        )

    @contextmanager
    def box(self, title: str = "", direction: str = "TB") -> Iterator[str]:
        name = self._name("box")
        self._add(f'subgraph {name}["{_escape(title) or " "}"]')
        self._indent += "  "
        self._add(f"direction {direction}")
        yield name
        self._indent = self._indent[2:]
        self._add("end")

    def text(self) -> str:
        used = {style: names for style, names in self._styled.items() if names}
        looks = [f"  classDef {style} {_STYLES[style]}" for style in used]
        looks += [f"  class {','.join(names)} {style}" for style, names in used.items()]
        return "\n".join([*self._lines, *looks, ""])

    def _name(self, *styles: str) -> str:
        name = next(self._names)
        for style in styles:
            self._styled[style].append(name)
        return name

    def _add(self, line: str) -> None:
        self._lines.append(self._indent + line)


def _escape(text: str) -> str:
    visible = "".join(c if c.isprintable() or c in "\u200c\u200d" else ascii(c)[1:-1] for c in text)
    return _SPECIAL.sub(lambda match: f"#{ord(match[0])};", _STUBBORN.sub("\u2060", visible))
