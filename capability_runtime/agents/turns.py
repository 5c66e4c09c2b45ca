"""One request to a model, as an effect. It is always safe to repeat."""

from capability_runtime.agents.streams import Stream
from capability_runtime.errors import ContextWindowError, ErrorCode, ModelError
from capability_runtime.execution.effects import recall, secure
from capability_runtime.execution.replay import recorded
from capability_runtime.execution.run import Run
from capability_runtime.execution.spans import ending
from capability_runtime.log import log
from capability_runtime.protocol.chat import ChatReply, ChatRequest
from capability_runtime.protocol.events import ModelFinished, ModelStarted
from capability_runtime.specs.results import SUCCESS, CapabilityResult, Usage
from capability_runtime.specs.values import JsonObject


async def ask_model(
    run: Run,
    intent: ModelStarted,
    request: ChatRequest,
    stream: Stream,
    call_ids: set[str] | None = None,
) -> CapabilityResult:
    """The output is the assistant's message. A failure's metadata says if it was `too_long`."""
    if not run.is_clear():
        await run.checkpoint()
    if known := recall(run, intent):
        return known
    path, models = intent.path, run.program.models
    await run.spending.begin_turn(path)
    try:
        run.journal.add(intent)
        if run.is_durable:
            await secure(run)
        if run.program.recording and (line := recorded(run, run.program.recording, intent)):
            reply = _played(line, stream)
        else:
            reply = await run.host.gateway.ask(request, models, stream, run.secrets, call_ids)
    except ModelError as error:
        result = CapabilityResult.failure(path, ErrorCode.MODEL_ERROR, run.clean(str(error)))
        result.metadata = {"too_long": True} if isinstance(error, ContextWindowError) else {}
        finished = ending(ModelFinished, path, result)
    else:
        result = CapabilityResult(SUCCESS, reply.message, metadata=_notes(reply))
        finished = ending(ModelFinished, path, result)
        finished.model, finished.usage = reply.model, reply.usage.known()
        for warning in reply.warnings:
            log("warning", "model.warning", run_id=run.id, path=path, warning=warning)
    finally:
        run.spending.end_turn()
        run.end_effect()
    run.journal.add(finished)
    return result


def recorded_hash(run: Run, path: str) -> str | None:
    """That of the request which the journal or the recording holds for a path."""
    if effect := run.ledger.effects.get(path):
        return effect.intent.hash
    line = run.program.recording and run.program.recording.effects.get(path)
    return line["hash"] if line else None


def _played(line: JsonObject, stream: Stream) -> ChatReply:
    message, notes = line["output"], line.get("metadata", {})
    if line["status"] != "success":
        kind = ContextWindowError if notes.get("too_long") else ModelError
        raise kind(line["error"].removeprefix(f"{line['path']}: "))
    if message["content"]:
        stream.text(message["content"])
    usage, warnings = Usage(**line["usage"]), tuple(notes.get("warnings", ()))
    return ChatReply(message, usage, line.get("model"), "truncated" in notes, warnings)


def _notes(reply: ChatReply) -> JsonObject:
    notes: JsonObject = {"truncated": True} if reply.truncated else {}
    return {**notes, "warnings": list(reply.warnings)} if reply.warnings else notes
