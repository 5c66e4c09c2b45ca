"""One request to a model, as an effect. It is always safe to repeat."""

from capability_runtime.agents.conversation import Conversation
from capability_runtime.errors import DivergedError, ErrorCode, ModelError
from capability_runtime.execution.effects import declare, recall
from capability_runtime.execution.run import Run
from capability_runtime.execution.spans import ending
from capability_runtime.journal.recording import Recording
from capability_runtime.log import log
from capability_runtime.protocol import events as ev
from capability_runtime.protocol.chat import ChatReply, ChatRequest
from capability_runtime.specs.results import SUCCESS, CapabilityResult, Usage
from capability_runtime.specs.values import JsonObject


async def take_turn(conversation: Conversation) -> CapabilityResult:
    """The output is the assistant's message, which has been added to the conversation."""
    run = conversation.context.run
    await run.checkpoint()
    intent, request = conversation.next_turn()
    result = recall(run, intent) or await _ask(run, intent, request)
    if result.status is SUCCESS:
        conversation.add(result.output)
    return result


async def _ask(run: Run, intent: ev.ModelStarted, request: ChatRequest) -> CapabilityResult:
    path, stream = intent.path, _Stream(run, intent.path)
    await run.spending.begin_turn(path)
    try:
        await declare(run, intent)
        if run.program.recording:
            reply = _replay(run, run.program.recording, intent, stream)
        else:
            reply = await run.host.gateway.ask(request, run.program.models, stream)
    except ModelError as error:
        result = CapabilityResult.failure(path, ErrorCode.MODEL_ERROR, run.clean(str(error)))
        run.journal.add(ending(ev.ModelFinished, path, result))
    else:
        result = CapabilityResult(SUCCESS, reply.message, metadata=_notes(reply))
        run.journal.add(
            ending(ev.ModelFinished, path, result, model=reply.model, usage=reply.usage.known())
        )
        for warning in reply.warnings:
            log("warning", "model.warning", run_id=run.id, path=path, warning=warning)
    finally:
        run.spending.end_turn()
    return result


def _notes(reply: ChatReply) -> JsonObject:
    notes: JsonObject = {"truncated": True} if reply.truncated else {}
    return {**notes, "warnings": list(reply.warnings)} if reply.warnings else notes


def _replay(
    run: Run, recording: Recording, intent: ev.ModelStarted, stream: "_Stream"
) -> ChatReply:
    """The recorded answer to this very request. It never falls through to a live model."""
    line = recording.turns.get(intent.path)
    if line is None or line["hash"] != intent.hash:
        what = (
            "no model turn here"
            if line is None
            else f"another request here ({_difference(line, intent)})"
        )
        message = f"{recording.path.name} has {what}; record the run again"
        raise run.halt(DivergedError(message), intent.path)
    if line.get("status") != "success":
        raise ModelError(str(line.get("error")).removeprefix(f"{intent.path}: "))
    message, notes = line["output"], line.get("metadata", {})
    if message.get("content"):
        stream.text(message["content"])
    usage = Usage(**line.get("usage", {"model_calls": 1}))
    return ChatReply(
        message, usage, line.get("model"), "truncated" in notes, tuple(notes.get("warnings", ()))
    )


def _difference(line: JsonObject, intent: ev.ModelStarted) -> str:
    then, now = line.get("request", {}), intent.data
    words = {
        "system": "instructions",
        "messages": "prompt",
        "tools": "tools",
        "settings": "settings",
        "model": "model",
    }
    changed = [word for key, word in words.items() if (then.get(key) or None) != (now[key] or None)]
    return f"changed: {', '.join(changed) or 'the result of a tool, or the model'}"


class _Stream:
    """Implements `ChatListener` by publishing live events."""

    def __init__(self, run: Run, path: str) -> None:
        self._publish, self._path = run.journal.publish, path

    def text(self, delta: str) -> None:
        self._publish(ev.TextDelta(self._path, delta))

    def reasoning(self, delta: str) -> None:
        self._publish(ev.ReasoningDelta(self._path, delta))

    def restart(self) -> None:
        self._publish(ev.StreamRestarted(self._path))
