"""Messages in AG-UI's shape, and in the chat shape that the runtime uses."""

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
    """Text, or parts if there are pictures or PDFs; and the places of the parts left out."""
    if isinstance(content, str):
        return content, []
    parts = list(map(_chat_part, content))
    kept, left_out = list(filter(None, parts)), [n for n, it in enumerate(parts) if not it]
    return kept if any(it["type"] != "text" for it in kept) else words_in(kept), left_out


def words_in(content: JsonValue) -> str:
    if not isinstance(content, list):
        return str(content or "")
    return "\n".join(str(it["text"]) for it in content if isinstance(it, dict) and "text" in it)


def chat_message(message: ag.Message) -> JsonObject | None:
    """`None` for what is no part of the conversation that a model is told."""
    match message:
        case ag.UserMessage():
            return {"role": "user", "content": chat_content(message.content)[0]}
        case ag.AssistantMessage():
            calls = [
                it.model_dump(include={"id", "type", "function"}) for it in message.tool_calls or ()
            ]
            said = {"role": "assistant", "content": message.content}
            return {**said, "tool_calls": calls} if calls else said
        case ag.ToolMessage():
            content = chat_content(message.content)[0] or message.error or ""
            return {"role": "tool", "tool_call_id": message.tool_call_id, "content": content}
    return None


def result_content(output: JsonValue) -> str | list[ag.ContentPart]:
    """A tool's output: as text, unless it has pictures."""
    if not images_in(output):
        return text_in(output)
    return [
        ag.TextPart(text=it["text"])
        if it["type"] == "text"
        else ag.ImagePart(source=_source(it["image_url"]["url"]))
        for it in output
    ]


def _source(url: str) -> ag.DataSource | ag.UrlSource:
    inline = _DATA_URL.fullmatch(url)
    return (
        ag.DataSource(mime_type=inline[1], value=inline[2]) if inline else ag.UrlSource(value=url)
    )


def _chat_part(part: ag.ContentPart) -> JsonObject | None:
    """Only what models take. Anything else would fail every later turn of the session."""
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
