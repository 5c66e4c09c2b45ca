"""Converts a wait to an AG-UI interrupt, and a resume entry to the wait's answer."""

from datetime import UTC, datetime

from ag_ui import core as ag

from capability_runtime.errors import InvalidInputError
from capability_runtime.server.agui.request import refusal
from capability_runtime.specs.answers import accept_answer
from capability_runtime.specs.results import Wait
from capability_runtime.specs.values import JsonObject, JsonValue

_REASONS = {"approval": "confirmation", "question": "input_required", "in_doubt": "caprt:in_doubt"}
_LATEST = datetime(9999, 1, 1, tzinfo=UTC).timestamp()


def interrupt_id(wait: Wait) -> str:
    return f"{wait.run_id}/{wait.id}"


def split_id(entry: ag.ResumeEntry) -> tuple[str, str]:
    """Return the ids of the run and the wait that an entry answers."""
    run_id, _, wait_id = entry.interrupt_id.partition("/")
    return run_id, wait_id


def interrupt_for(
    wait: Wait, call_id: str | None, subagent: str | None, *, can_answer: bool
) -> ag.Interrupt:
    due = wait.due_at and datetime.fromtimestamp(min(wait.due_at, _LATEST), UTC).isoformat()
    interrupt = ag.Interrupt(
        id=interrupt_id(wait),
        reason="tool_call" if call_id and wait.kind == "approval" else _REASONS[wait.kind],
        message=wait.prompt,
        tool_call_id=call_id,
        subagent_run_id=subagent,
        response_schema=_response_schema(wait),
        expires_at=due or None,
        metadata={"caprt": wait.to_dict()},
    )
    if not can_answer:
        interrupt.reason, interrupt.response_schema = "caprt:operator", None
        interrupt.message = f"Waiting for an operator to decide about {wait.capability}."
    return interrupt


def answer_from(entry: ag.ResumeEntry, wait: Wait, location: str) -> JsonValue:
    """Return an entry's answer. Raises `InvalidInputError`, which names its `location`."""
    value = entry.payload
    if entry.status == "cancelled":
        value = "fail" if wait.kind == "in_doubt" else {"approved": False, "reason": "dismissed"}
    elif wait.kind == "approval" and isinstance(value, dict):
        value = {"input" if key == "editedArgs" else key: item for key, item in value.items()}
    try:
        accept_answer(wait, value)
    except InvalidInputError as error:
        raise refusal(*(f"{location}.payload: {problem}" for problem in error.problems)) from None
    return value


def _response_schema(wait: Wait) -> JsonObject:
    inner = dict(wait.schema or {})
    if wait.kind == "question":
        return inner
    # References count from the root, so what they point at must stay there.
    shared: JsonObject = {key: inner.pop(key) for key in ("$defs", "definitions") if key in inner}
    if wait.kind == "in_doubt":
        done = {"type": "object", "properties": {"output": inner}, "required": ["output"]}
        return {"anyOf": [{"enum": ["retry", "fail"]}, done], **shared}
    fields = {
        "approved": {"type": "boolean"},
        "reason": {"type": "string"},
        "editedArgs": inner or {"type": "object"},
        "remember": {"type": "boolean"},
    }
    return {"type": "object", "properties": fields, "required": ["approved"], **shared}
