"""The messages of one agent call. Each turn costs the same however long it has become."""

from capability_runtime.errors import ErrorCode
from capability_runtime.execution.context import Context
from capability_runtime.protocol.chat import ChatRequest
from capability_runtime.protocol.events import ModelStarted
from capability_runtime.specs.capabilities import AgentSpec
from capability_runtime.specs.results import CapabilityResult
from capability_runtime.specs.values import JsonObject, JsonValue, canonical, clone, digest


class Conversation:
    """A request's hash is chained from the last one's, and its intent holds only what is new."""

    def __init__(self, spec: AgentSpec, context: Context, system: str) -> None:
        self.spec, self.context = spec, context
        self.turns: list[str] = []
        self._messages: list[JsonObject] = [{"role": "system", "content": system}] if system else []
        self._tools: list[JsonObject] = []
        self._settings: JsonObject = {}
        self._news: JsonObject = {"system": system or None}
        # The default model, like the endpoint, is the host's choice and no part of the request.
        entry = context.run.program.models.get(spec.model or "")
        self._hash = digest(canonical([(entry and entry.model) or spec.model, system]))

    def say(self, *messages: JsonObject) -> None:
        """Adds messages that no event holds yet."""
        self._news.setdefault("messages", []).extend(messages)
        for message in messages:
            self.add(message)

    def add(self, message: JsonObject) -> None:
        """Adds a reply or a tool's result, which the journal has already."""
        self._messages.append(clone(message))
        self._chain({key: value for key, value in message.items() if key[0] != "_"})

    def offer(self, tools: list[JsonObject], settings: JsonObject) -> None:
        self._tools, self._settings = clone(tools), clone({**self.spec.settings, **settings})
        self._news |= {"tools": tools, "settings": {**self.spec.settings, **settings}}
        self._chain([tools, self._settings])

    def next_turn(self) -> tuple[ModelStarted, ChatRequest]:
        self.turns.append(path := f"{self.context.path}/turn[{len(self.turns)}]")
        news, self._news = self._news, {}
        request = ChatRequest(list(self._messages), self._tools, self.spec.model, self._settings)
        return ModelStarted(path, self._hash, self.spec.model, **news), request

    def fail(self, code: ErrorCode, message: str, *, turns: int) -> CapabilityResult:
        """A failure that the last few turns are to blame for, so that a retry asks them anew."""
        result = self.context.fail(code, message)
        result.causes += tuple(self.turns[-turns:])
        return result

    def _chain(self, addition: JsonValue) -> None:
        self._hash = digest(self._hash + canonical(addition))
