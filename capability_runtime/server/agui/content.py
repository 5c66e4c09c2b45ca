"""Converts messages between AG-UI's shape and the chat shape that the runtime uses."""

import base64
import re
from collections.abc import Sequence

from ag_ui import core as ag

from capability_runtime.specs.content import (
    file_part,
    images_in,
    text_in,
    text_part,
)
from capability_runtime.specs.values import JsonObject, JsonValue

_DATA_URL = re.compile(r"data:([^;,]*);base64,(.*)", re.DOTALL)


def chat_content(content: str | Sequence[ag.ContentPart]) -> tuple[JsonValue, list[int]]:
    """Return the content, as parts if it has images or PDFs, and the indexes of dropped parts."""
    if isinstance(content, str):
        return content, []
    parts = list(map(_chat_part, content))
    kept, left_out = list(filter(None, parts)), [n for n, part in enumerate(parts) if not part]
    return kept if any(part["type"] != "text" for part in kept) else text_of(kept), left_out


def text_of(content: JsonValue) -> str:
    if not isinstance(content, list):
        return str(content or "")
    return "\n".join(
        str(part["text"]) for part in content if isinstance(part, dict) and "text" in part
    )


def chat_message(message: ag.Message) -> JsonObject | None:
    """Convert a message, or return `None` if it is not sent to a model."""
    match message:
        case ag.UserMessage():
            return {"role": "user", "content": chat_content(message.content)[0]}
        case ag.AssistantMessage():
            calls = [
                call.model_dump(include={"id", "type", "function"})
                for call in message.tool_calls or ()
            ]
            converted = {"role": "assistant", "content": message.content}
            return {**converted, "tool_calls": calls} if calls else converted
        case ag.ToolMessage():
            content = chat_content(message.content)[0] or message.error or ""
            return {"role": "tool", "tool_call_id": message.tool_call_id, "content": content}
    return None


def result_content(output: JsonValue) -> str | list[ag.ContentPart]:
    """Convert a tool's output to text, or to parts if it has images."""
    if not images_in(output):
        return text_in(output)
    return [
        ag.TextPart(text=part["text"])
        if part["type"] == "text"
        else ag.ImagePart(source=_source(part["image_url"]["url"]))
        for part in output
    ]


def _source(url: str) -> ag.DataSource | ag.UrlSource:
    inline = _DATA_URL.fullmatch(url)
    return (
        ag.DataSource(mime_type=inline[1], value=inline[2]) if inline else ag.UrlSource(value=url)
    )


def _chat_part(part: ag.ContentPart) -> JsonObject | None:
    """Convert a part that models accept. Any other would fail every later turn of the session."""
    if isinstance(part, ag.TextPart):
        return text_part(part.text)
    source = _source(part.source.value) if part.source.type == "url" else part.source
    match part.type, source:
        case "image", ag.UrlSource(value=url) if url.startswith(("https://", "http://")):
            return {"type": "image_url", "image_url": {"url": url}}
        case "image" | "document", ag.DataSource(value=encoded):
            return _inline_part(encoded)
    return None


def _inline_part(encoded: str) -> JsonObject | None:
    try:
        data = base64.b64decode(encoded, validate=True)
    except ValueError:
        return None
    return file_part("document.pdf", data, encoded)
