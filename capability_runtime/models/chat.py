"""The Chat Completions API."""

from capability_runtime.errors import ModelError
from capability_runtime.models.calls import CallAssembler
from capability_runtime.models.draft import Draft
from capability_runtime.models.faults import Fault, complaint, filtered, refusal
from capability_runtime.models.history import chat_history
from capability_runtime.models.lenient import object_of, objects_of, text_of, tool_names, usage_of
from capability_runtime.models.notes import REASONING_TEXT
from capability_runtime.models.transport import HttpBackend, Reader
from capability_runtime.protocol.chat import ChatListener, ChatReply, ChatRequest
from capability_runtime.specs.results import Usage
from capability_runtime.specs.values import JsonObject

_AT_THE_CAP = ("length", "max_tokens", "model_length")
_BROKEN_OFF = ("error", "abort", "network_error", "insufficient_system_resource")


class ChatCompletionsBackend(HttpBackend):
    """Reaches a model at `/chat/completions` through an `openai.AsyncOpenAI` client."""

    path = "/chat/completions"

    def _body(self, request: ChatRequest, origin: str) -> JsonObject:
        body = self._options(request.settings, request.tools)
        if body.get("stream") and self.profile.stream_usage:
            body.setdefault("stream_options", {"include_usage": True})
        messages = chat_history(request.messages, self.profile, origin)
        return {"model": request.model, "messages": messages, **body}

    def _reader(self, request: ChatRequest, listener: ChatListener) -> Reader:
        return ChatReader(request, listener)


class ChatReader:
    """Builds a reply from chunks. Every field is optional, and null overwrites nothing."""

    def __init__(self, request: ChatRequest, listener: ChatListener) -> None:
        self.finished = False
        self.closed = False
        self._draft = Draft(listener)
        self._calls = CallAssembler(tool_names(request.tools))
        self._details = _Details()
        self._extra: JsonObject = {}
        self._refusal: list[str] = []
        self._ending = ""
        self._usage = Usage(model_calls=1)
        self._model: str | None = None

    def event(self, event: JsonObject) -> bool:
        if event.get("object") == "error":
            raise complaint(event)
        self._model = text_of(event.get("model")) or self._model
        progress = False
        for choice in objects_of(event.get("choices")):
            if choice.get("error"):
                raise complaint(choice)
            if choice.get("index"):  # one of several, under the setting `n`
                continue
            if type(delta := choice.get("delta")) is dict:
                progress |= self._delta(delta)
            elif not self._draft.has_content and not self._calls.has_any:
                progress |= self._message(object_of(choice.get("message")))
            if ending := text_of(choice.get("finish_reason")).lower():
                progress |= not self.finished
                self.finished = True
                if self._ending in ("", "stop", "tool_calls"):  # a later "stop" hides no trouble
                    self._ending = ending
        if usage := event.get("usage") or object_of(event.get("x_groq")).get("usage"):
            self._usage = usage_of(usage, self._usage)
        return progress

    def whole(self, body: JsonObject) -> None:
        if "choices" not in body:
            raise complaint(body, 200)
        # Some gateways put an empty `delta` beside the message.
        choices = [
            {**choice, "delta": None} if choice.get("message") else choice
            for choice in objects_of(body["choices"])
        ]
        self.event({**body, "choices": choices})
        self.closed = True

    def _message(self, message: JsonObject) -> bool:
        calls = [{**c, "index": n} for n, c in enumerate(objects_of(message.get("tool_calls")))]
        return self._delta({**message, "tool_calls": calls})

    def _delta(self, delta: JsonObject) -> bool:
        progress = False
        for field in REASONING_TEXT:
            if thought := text_of(delta.get(field)):
                self._draft.reasoning(thought, field)
                progress = True
                break  # a server that fills both fields says the same in each
        for detail in objects_of(delta.get("reasoning_details")):
            self._details.add(detail)
            progress = True
        if content := delta.get("content"):
            progress |= self._draft.content(content)
        for fragment in objects_of(delta.get("tool_calls")):
            progress |= self._calls.add(fragment)
        if extra := delta.get("extra_content"):
            self._extra["extra_content"] = extra
        if words := text_of(delta.get("refusal")):
            self._refusal.append(words)
            progress = True
        return progress

    def reply(self) -> ChatReply:
        if self._refusal:
            raise refusal("".join(self._refusal))
        if "malformed_function_call" in self._ending:
            raise Fault("the model wrote a tool call that the endpoint could not read", "bad_call")
        if self._ending.startswith("content_filter"):
            raise filtered()
        if self._ending in _BROKEN_OFF:
            raise ModelError(f"the endpoint broke the reply off ({self._ending})", retryable=True)
        message = self._draft.message() | self._extra
        if details := self._details.blocks():
            message["reasoning_details"] = details
        if calls := self._calls.calls():
            message["tool_calls"] = calls
        return ChatReply(message, self._usage, self._model, self._ending in _AT_THE_CAP)


class _Details:
    """Text joins the block with its index and type. An encrypted block comes whole."""

    def __init__(self) -> None:
        self._blocks: list[tuple[JsonObject, dict[str, list[str]]]] = []
        """Each block, and the text that followed its first fragment."""
        self._latest: dict[str, int] = {}

    def add(self, fragment: JsonObject) -> None:
        label = repr((fragment.get("index"), fragment.get("type")))
        at = self._latest.get(label)
        if at is not None and ("index" in fragment or at == len(self._blocks) - 1):
            block, texts = self._blocks[at]
            if not (block.get("data") and fragment.get("data")):
                for key, value in fragment.items():
                    if key in ("text", "summary"):
                        texts.setdefault(key, [text_of(block.get(key))]).append(text_of(value))
                    elif value not in (None, ""):
                        block[key] = value
                return
        self._latest[label] = len(self._blocks)
        self._blocks.append((dict(fragment), {}))

    def blocks(self) -> list[JsonObject]:
        return [
            block | {key: "".join(pieces) for key, pieces in texts.items()}
            for block, texts in self._blocks
        ]
