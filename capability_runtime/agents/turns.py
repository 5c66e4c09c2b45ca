"""One request to a model, as an effect. It is always safe to repeat."""

from dataclasses import replace

from capability_runtime.agents.conversation import CHARS_PER_TOKEN, size_of
from capability_runtime.agents.streams import Stream
from capability_runtime.errors import ContextWindowError, ErrorCode, ModelError, ModelOutageError
from capability_runtime.execution.causes import OUTAGE
from capability_runtime.execution.effects import recall, secure
from capability_runtime.execution.interrupts import stop_if_reading_back
from capability_runtime.execution.replay import recorded
from capability_runtime.execution.run import Run
from capability_runtime.execution.spans import ending
from capability_runtime.protocol.chat import ChatReply, ChatRequest
from capability_runtime.protocol.events import ModelFinished, ModelStarted
from capability_runtime.specs.paths import DecisionKey
from capability_runtime.specs.results import SUCCESS, CapabilityResult, Usage
from capability_runtime.specs.values import JsonObject, canonical

_FAILURES = {"too_long": ContextWindowError, "outage": ModelOutageError}
"""The kinds of failure that a turn's metadata tells apart."""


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
    if run.reading_back:
        await stop_if_reading_back()
    path, models = intent.path, run.pinned.models
    await run.spending.begin_turn(path)
    try:
        run.journal.add(intent)
        if run.is_durable:
            await secure(run)
        if run.pinned.recording and (line := recorded(run, run.pinned.recording, intent)):
            reply = _played(line, stream)
        else:
            reply = await run.env.gateway.ask(request, models, stream, run.secrets, call_ids)
    except ModelError as error:
        result = CapabilityResult.failure(path, ErrorCode.MODEL_ERROR, run.redact(str(error)))
        result.metadata = {note: True for note, kind in _FAILURES.items() if type(error) is kind}
        if isinstance(error, ModelOutageError):
            result.causes += (DecisionKey(path, OUTAGE).cause,)
        finished = ending(ModelFinished, path, result)
    else:
        result = CapabilityResult(SUCCESS, reply.message, metadata=_notes(reply))
        finished = ending(ModelFinished, path, result)
        finished.model, finished.usage = reply.model, reply.usage.known()
        if reply.usage.input_tokens is None or reply.usage.output_tokens is None:
            finished.estimate = _estimate(run, request, reply)
    finally:
        run.spending.end_turn()
        run.end_effect()
    run.journal.add(finished)
    run.note_masked_output(path, result.output)
    return result


def _estimate(run: Run, request: ChatRequest, reply: ChatReply) -> JsonObject | None:
    """The tokens that the endpoint did not report, so that a budget holds all the same."""
    if not run.spending.budget.keys() & {"tokens", "cost"}:
        return None
    sent = sum(map(size_of, request.messages)) + len(canonical(request.tools))
    usage = Usage(
        input_tokens=None if reply.usage.input_tokens else -(-sent // CHARS_PER_TOKEN),
        output_tokens=None
        if reply.usage.output_tokens
        else -(-size_of(reply.message) // CHARS_PER_TOKEN),
    )
    if "cost" in run.spending.budget and reply.usage.cost is None and not run.pinned.recording:
        cost = run.env.gateway.cost(request.model, run.pinned.models, usage + reply.usage)
        usage = replace(usage, cost=cost)
    return usage.known()


def recorded_hash(run: Run, path: str) -> str | None:
    """That of the request which the journal or the recording holds for a path."""
    if effect := run.state.effects.get(path):
        return effect.intent.hash
    line = run.pinned.recording and run.pinned.recording.effects.get(path)
    return line["hash"] if line else None


def _played(line: JsonObject, stream: Stream) -> ChatReply:
    message, notes = line["output"], line.get("metadata", {})
    if line["status"] != "success":
        kind = next((kind for note, kind in _FAILURES.items() if notes.get(note)), ModelError)
        raise kind(line["error"].removeprefix(f"{line['path']}: "))
    if message["content"]:
        stream.text(message["content"])
    usage, warnings = Usage(**line["usage"]), tuple(notes.get("warnings", ()))
    return ChatReply(message, usage, line.get("model"), "truncated" in notes, warnings)


def _notes(reply: ChatReply) -> JsonObject:
    notes: JsonObject = {"truncated": True} if reply.truncated else {}
    return {**notes, "warnings": list(reply.warnings)} if reply.warnings else notes
