"""A conversation in words: what people and models say, and the tools that are called."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from rich.text import Text

from capability_runtime.cli.display import words
from capability_runtime.cli.streams import safe, styled
from capability_runtime.cli.values import json_or_text
from capability_runtime.services.sessions import Session

_INLINE = re.compile(r"(`[^`]+`)|(?<!\w)\*\*(?=\S)([^*`]+)(?<=\S)\*\*(?!\w)")
_FAILED = re.compile(r"Error \(\w+\): ")


class Prose:
    """Markdown, a line at a time and lightly: nothing but the stars of bold text is left out."""

    def __init__(self) -> None:
        self._is_code = False

    def take(self, line: str) -> Text:
        shown = self.peek(line)
        self._is_code ^= _is_fence(line)
        return shown

    def peek(self, line: str) -> Text:
        line = safe(line.removesuffix("\r"))
        if self._is_code or _is_fence(line):  # not wrapped, so that it can be copied
            return Text(line, "dim" if _is_fence(line) else "cyan", no_wrap=True, tab_size=4)
        shown, at = Text(style="bold" if re.match(r"#{1,6} ", line) else ""), 0
        for match in _INLINE.finditer(line):
            shown.append(line[at : match.start()])
            shown.append(match[1] or match[2], "cyan" if match[1] else "bold")
            at = match.end()
        return shown.append(line[at:])


def _is_fence(line: str) -> bool:
    return line.lstrip().startswith("```") and line.count("```") == 1


def call_line(mark: Text, name: str, given: str, width: int) -> Text:
    shown = words.one_line(given, max(width - len(name) - 16, 20))
    return Text.assemble(
        mark, " ", styled(words.one_line(name), "bold"), styled(f"({shown})", "dim")
    )


def result_line(text: str, width: int, *, is_error: bool) -> Text:
    shown = words.one_line(text, max(width - 6, 20)) or "(nothing)"
    return Text.assemble(("  └ ", "dim"), styled(shown, "red" if is_error else "dim"))


def transcript(
    entries: Sequence[dict[str, Any]], width: int, *, whole: bool = False
) -> Iterator[tuple[str, list[Text]]]:
    """Each message's id and lines. A call is shown with its result."""
    results = _results(entries)
    for entry in entries:
        id, text = entry["id"], Session.text_of(entry)
        role = entry["message"]["role"] if entry["type"] == "message" else None
        if entry["type"] == "compaction":
            note = f"Summed up for the model: {text if whole else words.one_line(text, width - 26)}"
            yield id, [styled(line, "dim italic") for line in note.split("\n")]
        elif role == "user":
            lines = enumerate(text.split("\n"))
            yield (
                id,
                [Text.assemble(("  " if n else "> ", "bold cyan"), safe(it)) for n, it in lines],
            )
        elif role == "assistant" and text.strip():
            yield id, list(map(Prose().take, text.strip("\n").split("\n")))
        elif role not in (None, "assistant", "tool"):
            yield id, [styled(line, "dim") for line in f"{role}: {text}".split("\n")]
        for call_id, name, given in Session.calls_of(entry):
            result = results.get((id, call_id))
            yield (result or entry)["id"], list(_call(name, given, result, width, whole))


def _results(entries: Sequence[dict[str, Any]]) -> dict[tuple[str, str], dict[str, Any]]:
    """By the message that made the call, since a provider may use an id again."""
    callers: dict[str, str] = {}
    found = {}
    for entry in entries:
        callers |= {call[0]: entry["id"] for call in Session.calls_of(entry)}
        if entry["type"] == "message" and entry["message"]["role"] == "tool":
            call_id = str(entry["message"].get("tool_call_id"))
            found[callers.get(call_id, ""), call_id] = entry
    return found


def _call(
    name: str, given: str, result: dict[str, Any] | None, width: int, whole: bool
) -> Iterator[Text]:
    text = Session.text_of(result) if result else "no result"
    is_error = bool(_FAILED.match(text))
    mark = words.mark("cancelled" if result is None else "failed" if is_error else "success")
    if whole:
        yield Text.assemble(mark, " ", styled(name, "bold"), styled(f"({given})", "dim"))
        yield from (styled(f"  {line}", "dim") for line in text.split("\n"))
    else:
        yield call_line(mark, name, words.arguments(json_or_text(given)), width)
        yield result_line(_FAILED.sub("", text, 1) if is_error else text, width, is_error=is_error)
