"""Validates an AG-UI request, and derives a run's input and id from it.

A run's id encodes its thread and the message that started it, so no other state is needed.
"""

import json
from contextlib import suppress

from ag_ui import core as ag

from capability_runtime.errors import ConfigError
from capability_runtime.registry.capability import CapabilityDescriptor
from capability_runtime.server.agui.conversion import chat_content, refusal, text_of
from capability_runtime.services.sessions.names import check_session_name
from capability_runtime.specs import values
from capability_runtime.specs.content import appended
from capability_runtime.specs.schemas import Mismatch, Schema
from capability_runtime.specs.values import JsonObject, JsonValue, short_repr

CONTEXT_HEADING = "Context from the application:"


class Request:
    def __init__(
        self, body: ag.RunAgentInput, capability: CapabilityDescriptor, owner: str | None
    ) -> None:
        try:
            check_session_name(body.thread_id)
            body = ag.RunAgentInput.model_validate(values.to_json(body.model_dump(by_alias=True)))
        except ConfigError as error:
            raise refusal(f"threadId: {error}") from None
        except values.BadValue as fault:
            raise refusal(str(fault)) from None
        self.body, self.capability = body, capability
        self.warnings: list[str] = []
        messages = [
            message
            for message in body.messages
            if message.role in ("user", "assistant", "tool") and not message.subagent_run_id
        ]
        asked = [message for message in messages if isinstance(message, ag.UserMessage)]
        last_asked = asked[-1] if asked else None
        self.message = last_asked if asked and last_asked is messages[-1] else None
        """The user's last message, if nothing has answered it yet."""
        self.earlier = messages[:-1] if self.message else messages
        props = body.forwarded_props if isinstance(body.forwarded_props, dict) else {}
        self.fields: JsonValue = props.get("input")
        if not isinstance(self.fields, dict | None):
            raise refusal(
                f"forwardedProps.input: expected an object, got {short_repr(self.fields)}"
            )
        self._note_unused(props.keys() - {"input"} if props else body.forwarded_props)
        self.prefix = f"agui-{_hash(owner, body.thread_id)}-"
        """The start of the ids of all of the thread's runs."""
        own = _hash(body.run_id, capability.id, self.fields)
        self.run_id = f"{self.prefix}{fingerprint(last_asked)}-{own}"
        """This is the same when a request is repeated, whatever was received since."""

    def fingerprint_in(self, run_id: str) -> str | None:
        """Return the fingerprint of the message that started a run, if it is on this thread."""
        is_own = run_id.startswith(self.prefix)
        return run_id.removeprefix(self.prefix).partition("-")[0] if is_own else None

    def warn(self, field: str, text: str) -> None:
        self.warnings.append(f"{field}: {text}")

    def input(self) -> JsonObject:
        """Return the input of a new run, checked against the capability's schema."""
        input, schema = dict(self.fields or {}), self.capability.input_schema
        is_agent = self.capability.kind == "agent"
        if self.message:
            input = self._with_message(input, self.message)
        elif is_agent and not input:
            raise refusal("messages: end with the user's message, or give forwardedProps.input")
        if self.earlier and not is_agent:
            self.warn("messages", f"{self.capability.id} is not an agent, so it has no history")
        if self.body.context and is_agent and isinstance(input.get("message"), str | list):
            lines = (f"- {item.description}: {item.value}" for item in self.body.context)
            note = "\n".join([CONTEXT_HEADING, *lines])
            input["message"] = appended(input["message"], note)
        elif self.body.context:
            self.warn("context", "only an agent that takes a message is told it")
        try:
            Schema(schema or {}).accept(input)
        except Mismatch as mismatch:
            faults = (f"forwardedProps.input: {fault}" for fault in mismatch.faults)
            raise refusal(*faults) from None
        return input

    def _with_message(self, input: JsonObject, message: ag.UserMessage) -> JsonObject:
        content, left_out = chat_content(message.content)
        for n in left_out:
            taken = "a PNG, JPEG, GIF or WebP picture, or a PDF given as data"
            self.warn("messages", f"part {n} of the last was left out: it is not {taken}")
        schema, text = self.capability.input_schema, text_of(content)
        fields = schema.get("properties", {}) if schema else {}
        missing = [key for key in (schema or {}).get("required", ()) if key not in input]
        if not schema or "message" in fields:
            name = "message"
        elif self.fields is None and (written := _object_in(text)) is not None:
            return written
        else:
            name = missing[0] if len(missing) == 1 and _is_text(fields.get(missing[0])) else ""
        if not name or name in input:
            self.warn("messages", "the last was not used: no field of the input is left for it")
            return input
        if not content:
            raise refusal("messages: the last has no text, picture or PDF")
        if content != text and _is_text(fields.get(name)):
            self.warn("messages", f"only the text of the last was used, as '{name}' is a string")
            content = text
        return {**input, name: content}

    def _note_unused(self, other_props: object) -> None:
        body = self.body
        if body.tools:
            self.warn("tools", "front-end tools are not offered to the model")
        if body.state:
            self.warn("state", "it is not read; give what a run needs as forwardedProps.input")
        if other_props:
            self.warn("forwardedProps", "only its `input` is read")
        if body.parent_run_id:
            self.warn("parentRunId", "it is not read")
        if any(message.role in ("system", "developer") for message in body.messages):
            self.warn("messages", "system and developer messages are not told to the model")
        for name in body.model_extra or ():
            self.warn(name[:80], "AG-UI 1.0 has no such field")


def _is_text(field: JsonValue) -> bool:
    return isinstance(field, dict) and field.get("type") == "string"


def _object_in(text: str) -> JsonObject | None:
    with suppress(ValueError, RecursionError):
        if isinstance(value := values.to_json(json.loads(text)), dict):
            return value
    return None


def fingerprint(message: ag.UserMessage | None) -> str:
    return _hash(message and (message.id, chat_content(message.content)[0]))


def _hash(*parts: object) -> str:
    return values.digest(json.dumps(parts, sort_keys=True))[:12]
