"""How figures, states, values and waits are put into words."""

import json
import time
from collections.abc import Iterator
from typing import Any

from rich.text import Text

from capability_runtime import CapabilityResult, CapabilityStatus, Usage, Wait
from capability_runtime.cli.streams import styled
from capability_runtime.journal import RunInfo

_LOOKS = {
    "success": ("✓", "green"),
    "failed": ("✗", "red"),
    "cancelled": ("⊘", "yellow"),
    "abandoned": ("!", "bold yellow"),
    "skipped": ("○", "dim"),
    "pending": ("◆", "yellow"),
    "interrupted": ("◆", "yellow"),
    "running": ("…", "cyan"),
}
_WAITS = {"approval": "Approval", "question": "Question", "in_doubt": "In doubt", "timer": "Timer"}


def mark(status: str) -> Text:
    return Text.assemble(_LOOKS[status])


def style(status: str) -> str:
    return _LOOKS[status][1]


def state(info: RunInfo) -> str:
    is_orphan = info.status is CapabilityStatus.RUNNING and not info.active
    return "interrupted" if is_orphan else info.status.value


def count(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'' if n == 1 else 's'}"


def duration(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{max(seconds, 0) * 1000:.0f}ms"
    if seconds < 59.95:
        return f"{seconds:.1f}s"
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours >= 24:
        return f"{hours // 24}d {hours % 24}h"
    return f"{hours}h {minutes:02}m" if hours else f"{minutes}m {seconds:02}s"


def age(seconds: float) -> str:
    return "just now" if seconds < 60 else f"{duration(seconds).split()[0]} ago"


def moment(ts: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(min(ts, 2**34)))


def spending(usage: Usage, *, in_full: bool = False) -> list[str]:
    """Only the figures that are known."""
    parts = [count(usage.model_calls, "model call")] if in_full and usage.model_calls else []
    if usage.total_tokens is not None:
        split = f" ({usage.input_tokens or 0:,} in, {usage.output_tokens or 0:,} out)"
        parts.append(count(usage.total_tokens, "token") + (split if in_full else ""))
    if usage.cost is not None:
        digits = 2 if usage.cost >= 1 or not usage.cost else 4 if usage.cost >= 0.001 else 6
        parts.append(f"${usage.cost:,.{digits}f}")
    return parts


def one_line(text: str, limit: int = 200) -> str:
    line = " ".join(text[: limit * 8].split())
    return line if len(line) <= limit and len(text) <= limit * 8 else line[: limit - 1] + "…"


def brief(value: object, limit: int | None = 80) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if limit is None or len(text) <= limit else text[: limit - 1] + "…"


def fields(value: object, limit: int | None = None) -> str:
    """An input, a field to a line. Values are JSON, so none can pass for another field."""
    if not isinstance(value, dict):
        return brief(value, limit)
    names = {key: key if key.isidentifier() else brief(key, limit) for key in value}
    return "\n".join(f"{names[key]}: {brief(item, limit)}" for key, item in value.items())


def arguments(value: object) -> str:
    return one_line(fields(value, 60).replace("\n", ", "))


def indented(text: str, by: str = "  ") -> str:
    return "\n".join(by + line for line in text.split("\n"))


def type_name(schema: Any) -> str:
    if not isinstance(schema, dict):
        return "any"
    if "enum" in schema:
        return " | ".join(it if isinstance(it, str) else brief(it) for it in schema["enum"])
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        return " | ".join(map(type_name, choices))
    kind = schema.get("type", "object" if "$ref" in schema else "any")
    if kind == "array" and schema.get("items"):
        return f"list of {type_name(schema['items'])}"
    return kind if isinstance(kind, str) else " | ".join(kind)


def failure(result: CapabilityResult, max_lines: int = 20) -> str:
    """One line with the error and its code. Any further lines of it follow, indented."""
    first, *rest = (result.error or "").strip().split("\n")
    if len(rest) > max_lines:
        rest[max_lines:] = [f"… {count(len(rest) - max_lines, 'more line')}"]
    lines = [f"{one_line(first, 2000)} [{result.error_code}]", *(line[:500] for line in rest)]
    return "\n  ".join(lines)


def abandoned(path: str, capability: str | None) -> str:
    return f"{path}: {capability} was abandoned while it ran, and may or may not have taken effect"


def wait_lines(wait: Wait, *, whole: bool) -> Iterator[Text]:
    """With `whole`, nothing of the input is cut, as befits one that is about to be approved."""
    yield Text.assemble(
        mark("pending"),
        (f" {_WAITS[wait.kind]} ", "bold"),
        styled(f"{wait.id} at {wait.path}", "dim"),
    )
    prompt = {
        "approval": f"Allow {wait.capability}?",
        "in_doubt": f"{wait.capability} was interrupted, and may or may not have taken effect.",
    }
    yield styled(indented(prompt.get(wait.kind, wait.prompt)))
    if wait.input:
        yield styled(indented(fields(wait.input, None if whole else 300), "    "), "cyan")
    if wait.due_at is not None:
        verb = "Ends" if wait.kind == "timer" else "Expires"
        left_s = wait.due_at - time.time()
        when = f"in {duration(left_s)}" if left_s > 0 else "already past"
        yield Text(f"  {verb} at {moment(wait.due_at)} ({when}).", "dim")
