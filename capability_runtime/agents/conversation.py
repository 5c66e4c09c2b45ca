"""The messages of one agent call. Each turn costs the same however long it has become."""

from capability_runtime.errors import ErrorCode
from capability_runtime.execution.position import Position
from capability_runtime.protocol.chat import ChatRequest
from capability_runtime.protocol.events import ModelFinished, ModelStarted
from capability_runtime.specs.capabilities import AgentSpec
from capability_runtime.specs.content import appended, images_in, parts_of, text_part
from capability_runtime.specs.paths import Turn
from capability_runtime.specs.results import CapabilityResult
from capability_runtime.specs.schemas import Schema
from capability_runtime.specs.values import JsonObject, JsonValue, canonical, clone, digest

CHARS_PER_TOKEN = 3  # on the safe side for JSON and code
IMAGE_CHARS = 1000 * CHARS_PER_TOKEN


def size_of(message: JsonObject) -> int:
    """In characters, with a fixed amount for each image or file, whose data is not text."""
    content = message.get("content")
    size = len(canonical(message["tool_calls"])) if message.get("tool_calls") else 0
    if not isinstance(content, list):
        return size + len(str(content or ""))
    texts = [str(part["text"]) for part in content if isinstance(part, dict) and "text" in part]
    return size + sum(map(len, texts)) + IMAGE_CHARS * (len(content) - len(texts))


def _released(settings: JsonObject) -> JsonObject:
    """The change that frees the model from having to call a tool, if it has to."""
    match choice := settings.get("tool_choice"):
        case None | "auto" | "none" | {"allowed_tools": {"mode": "auto"}} | {"mode": "auto"}:
            return {}
        case {"allowed_tools": dict(allowed)}:
            return {"tool_choice": {**choice, "allowed_tools": {**allowed, "mode": "auto"}}}
        case {"type": "allowed_tools"}:
            return {"tool_choice": {**choice, "mode": "auto"}}
    return {"tool_choice": "auto"}


def _from_user(prompt: JsonValue, parts: list[JsonObject]) -> JsonObject:
    return {"role": "user", "content": [*parts_of(prompt), *parts] if parts else prompt}


class Conversation:
    """A request's hash is chained from the last one's, and its intent holds only what is new."""

    def __init__(
        self, spec: AgentSpec, schema: Schema | None, position: Position, system: str
    ) -> None:
        self.spec, self.schema, self.position = spec, schema, position
        self.window = position.run.env.gateway.context_window(
            spec.model, position.run.pinned.models
        )
        self.messages: list[JsonObject] = []
        """What the next request holds after the system message."""
        self.task: JsonObject = {}
        self.call_ids: set[str] = set()
        self.turns: list[str] = []
        self.summaries = 0
        self.tokens = float(len(system) // CHARS_PER_TOKEN)
        """The last count that the endpoint gave, and an estimate for all that has come since."""
        self._system = [{"role": "system", "content": system}] if system else []
        self._tools: list[JsonObject] = []
        self._settings: JsonObject = {}
        self._released: JsonObject = {}
        """What takes the place of a forced `tool_choice` once a tool has been called."""
        self._images: list[JsonObject] = []
        self._unjournalled: JsonObject = {"system": system or None}
        # The default model, like the endpoint, is the host's choice and no part of the request.
        entry = position.run.pinned.models.get(spec.model or "")
        self.model = (entry and entry.model) or spec.model
        self.hash = digest(canonical([self.model, system]))

    def set_task(self, prompt: JsonValue, attachments: dict[str, JsonObject], note: str) -> None:
        """The intent has only the user's own words: the rest has events of its own."""
        named = [{"type": "attachment", "name": name} for name in attachments]
        self._unjournalled.setdefault("messages", []).append(_from_user(prompt, named))
        self.add(_from_user(appended(prompt, note), list(attachments.values())))
        self.task = self.messages[-1]

    def add_new_message(self, message: JsonObject) -> None:
        """Adds a message that no event holds yet."""
        self._unjournalled.setdefault("messages", []).append(message)
        self.add(message)

    def add(self, message: JsonObject) -> None:
        """Adds a message that the journal has already, such as a reply or a tool's result."""
        self.messages.append(copy := clone(message))
        self._chain({key: value for key, value in message.items() if key[:1] != "_"})
        if self.window is not None:
            self.tokens += size_of(message) / CHARS_PER_TOKEN
        if message["role"] != "tool":
            return
        self.call_ids.add(str(message.get("tool_call_id")))
        if images_in(message.get("content")):
            self._images.append(copy)
            if len(self._images) > self.position.run.config.limits.screenshots:
                self._drop_images(self._images.pop(0))

    def add_reply(self, reply: CapabilityResult) -> None:
        self.add(reply.output)
        if reply.output.get("tool_calls") and (released := _released(self._settings)):
            # This follows from the reply, so it adds nothing to the hash.
            self._settings = self._settings | released
            self._unjournalled["settings"] = clone(self._settings)
            self._released = released
        turn = self.position.run.state.effects[self.turns[-1]].outcome
        usage = (turn.usage if isinstance(turn, ModelFinished) else None) or {}
        if "input_tokens" in usage:
            self.tokens = usage["input_tokens"] + usage.get("output_tokens", 0)

    def set_tools(self, tools: list[JsonObject], settings: JsonObject) -> None:
        written = {**self.spec.settings, **settings}
        self._tools, self._settings = clone(tools), clone(written | self._released)
        self._unjournalled |= {"tools": tools, "settings": written | self._released}
        self._chain([tools, written])
        if self.window is not None:
            self.tokens += len(canonical(tools)) / CHARS_PER_TOKEN

    def replace_with(self, messages: list[JsonObject], because: str) -> None:
        """Only the request changes: the journal keeps every message."""
        change = sum(map(size_of, messages)) - sum(map(size_of, self.messages))
        self.messages, self.tokens = messages, max(0, self.tokens + change / CHARS_PER_TOKEN)
        self._chain(because)

    @property
    def next_path(self) -> str:
        return Turn(self.position.path, len(self.turns)).path

    def next_turn(self) -> tuple[ModelStarted, ChatRequest]:
        self.turns.append(self.next_path)
        news, self._unjournalled = self._unjournalled, {}
        request = ChatRequest(
            self._system + self.messages, self._tools, self.spec.model, self._settings
        )
        return ModelStarted(self.turns[-1], self.hash, self.model, **news), request

    def fail(self, code: ErrorCode, message: str, *, turns: int) -> CapabilityResult:
        """A failure that the last few turns are to blame for, so that a retry asks them anew."""
        result = self.position.fail(code, message)
        result.causes += tuple(self.turns[-turns:])
        return result

    def _drop_images(self, message: JsonObject) -> None:
        # A new message in its place, since earlier requests share the old one.
        texts = [part for part in message["content"] if part["type"] == "text"]
        bare = {**message, "content": [*texts, text_part("[An older image is left out here.]")]}
        self.messages = [bare if other is message else other for other in self.messages]

    def _chain(self, addition: JsonValue) -> None:
        self.hash = digest(self.hash + canonical(addition))
