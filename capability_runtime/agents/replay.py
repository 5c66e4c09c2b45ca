"""Answers for the model from a recording. It never falls through to a live one."""

from capability_runtime.errors import ContextWindowError, DivergedError, ModelError
from capability_runtime.execution.run import Run
from capability_runtime.journal.recording import Recording
from capability_runtime.protocol.chat import ChatListener, ChatReply
from capability_runtime.protocol.events import ModelStarted
from capability_runtime.specs.results import Usage
from capability_runtime.specs.values import JsonObject

_PARTS = {"system": "instructions", "messages": "prompt", "tools": "tools", "settings": "settings"}


def replay(
    run: Run, recording: Recording, intent: ModelStarted, listener: ChatListener
) -> ChatReply:
    line = recording.turns.get(intent.path)
    if line is None or line["hash"] != intent.hash:
        found = f"another request here ({_difference(line, intent)})" if line else "no turn here"
        message = f"{recording.path.name} has {found}; record the run again"
        raise run.halt(DivergedError(message), intent.path)
    message, notes = line["output"], line.get("metadata", {})
    if line.get("status") != "success":
        kind = ContextWindowError if notes.get("too_long") else ModelError
        raise kind(str(line.get("error")).removeprefix(f"{intent.path}: "))
    if message.get("content"):
        listener.text(message["content"])
    usage, warnings = Usage(**line.get("usage", {"model_calls": 1})), notes.get("warnings", ())
    return ChatReply(message, usage, line.get("model"), "truncated" in notes, tuple(warnings))


def _difference(line: JsonObject, intent: ModelStarted) -> str:
    then, now = line.get("request", {}), intent.data
    changed = [
        word for key, word in _PARTS.items() if (then.get(key) or None) != (now[key] or None)
    ]
    return f"changed: {', '.join(changed) or 'a tool result, an attachment or the model'}"
