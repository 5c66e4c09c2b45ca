"""The end of a conversation, as little of it as a model needs to see what was done."""

import re
from collections.abc import Sequence

from capability_runtime.services.credentials import without_credentials
from capability_runtime.specs.content import parts_of
from capability_runtime.specs.values import JsonObject, scrub

MESSAGES = 12
CHARS = 500
_MEDIA = re.compile(r"data:[\w.+/-]{1,80};base64,[\w+/=]*")


def excerpt(messages: Sequence[JsonObject], secrets: Sequence[str]) -> list[str]:
    """A line for each of the last messages, without media or secrets."""
    tools = {call.get("id"): _name(call) for it in messages for call in _calls(it)}
    lines = []
    for message in messages[-MESSAGES:]:
        speaker = str(message.get("role"))
        if speaker == "tool":
            speaker = f"result of {tools.get(message.get('tool_call_id'), 'a tool')}"
        # Secrets go before the cut, which could leave half of one unrecognised.
        text = _MEDIA.sub("[media]", scrub(f"{speaker}: {_words(message)}", secrets))
        text = without_credentials(text[: CHARS * 8])
        text = " ".join(text.split())
        lines.append(text if len(text) <= CHARS else text[: CHARS - 1] + "…")
    return lines


def _calls(message: JsonObject) -> list[JsonObject]:
    return [call for call in message.get("tool_calls") or () if isinstance(call, dict)]


def _name(call: JsonObject) -> str:
    return str(call.get("function", {}).get("name"))


def _words(message: JsonObject) -> str:
    # Calls first, so that a long preamble cannot push them past the cut.
    calls = (
        f"calls {_name(call)}({call.get('function', {}).get('arguments', '')})"
        for call in _calls(message)
    )
    parts = (part for part in parts_of(message.get("content") or "") if isinstance(part, dict))
    return " ".join((*calls, *(str(part.get("text", "[media]")) for part in parts)))
