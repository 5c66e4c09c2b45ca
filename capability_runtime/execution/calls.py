"""Checks the input of a call, and converts it into what will really run."""

from capability_runtime.errors import ErrorCode
from capability_runtime.execution.position import Call, Position
from capability_runtime.protocol.events import CallStarted, ToolStarted, WaitOpened
from capability_runtime.registry.capability import Capability
from capability_runtime.registry.signatures import with_defaults_from
from capability_runtime.specs.results import CapabilityResult
from capability_runtime.specs.schemas import Mismatch
from capability_runtime.specs.values import JsonObject, JsonValue, canonical, digest, kind_of


def prepare_call(
    capability: Capability, input: JsonValue, caller: Position, call_id: str | None
) -> Call | CapabilityResult:
    """Return the call, or the failure of an input that does not fit the capability's schema."""
    if type(input) is not dict:
        if not isinstance(input, str | None):
            message = f"the input of {capability.id} must be an object, not {kind_of(input)}"
            return caller.fail(ErrorCode.INVALID_INPUT, message)
        input = as_input(input)
    try:
        input = capability.input.accept(input) if capability.input else input
    except Mismatch as mismatch:
        return caller.fail(ErrorCode.INVALID_INPUT, f"bad input for {capability.id}: {mismatch}")
    hash, state = digest(capability.identity + canonical(input)), caller.run.state
    intent = call_started(caller.path, capability.id, capability.kind, input, hash, call_id)
    call, effect = Call(capability, input, intent), state.effects.get(caller.path)
    if effect and effect.intent.given_hash != hash:
        effect = None
    if effect and effect.is_settled:
        call.has_ended = True
    elif capability.code:
        _convert(call, input, hash, caller)
        # A default such as a new id stays what an approver saw, or an earlier attempt had.
        earlier = effect.intent if effect else state.waits.get((caller.path, "approval", hash))
        if earlier and isinstance(earlier, CallStarted | WaitOpened) and not call.fault:
            pinned = with_defaults_from(earlier.input, input, call.shown)
            if pinned != input:
                _convert(call, pinned, hash, caller)
    return call


def _convert(call: Call, input: JsonObject, given_hash: str, caller: Position) -> None:
    code, intent = call.capability.code, call.intent
    assert code
    try:
        call.arguments = code.arguments(input, caller)
        converted = code.input_of(call.arguments, input)
        if converted != intent.input:
            intent.input = caller.run.sanitize_json(converted)
            intent.hash = digest(call.capability.identity + canonical(intent.input))
            intent.given = None if intent.hash == given_hash else given_hash
    except Exception as error:  # a validator is the host's code
        call.fault = error


def call_started(
    path: str, id: str, kind: str, input: JsonValue, hash: str, call_id: str | None
) -> CallStarted:
    if call_id is None:
        return CallStarted(path, id, kind, input, hash)
    return ToolStarted(path, id, kind, input, hash, call_id=call_id)


def as_input(input: JsonValue) -> JsonValue:
    """Return the input in full. Text is short for `{"message": text}`, and nothing for `{}`."""
    return {"message": input} if isinstance(input, str) else {} if input is None else input
