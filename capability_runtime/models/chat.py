"""The Chat Completions API."""

from dataclasses import dataclass, field
from itertools import groupby

from capability_runtime.errors import ModelError
from capability_runtime.models.draft import MessageAccumulator
from capability_runtime.models.errors import ProviderError, error_from_response, filtered, refusal
from capability_runtime.models.history import chat_history
from capability_runtime.models.parsing import (
    arguments_of,
    json_object,
    object_of,
    objects_of,
    text_of,
    tool_names,
    usage_of,
)
from capability_runtime.models.provider_metadata import REASONING_TEXT
from capability_runtime.models.transport import HttpBackend, ResponseParser
from capability_runtime.protocol.chat import ChatListener, ChatReply, ChatRequest
from capability_runtime.specs.limits import MIB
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

    def _reader(self, request: ChatRequest, listener: ChatListener) -> ResponseParser:
        return ChatParser(request, listener)


class ChatParser:
    """Builds a reply from chunks. Every field is optional, and null overwrites nothing."""

    def __init__(self, request: ChatRequest, listener: ChatListener) -> None:
        self.finished = False
        self.closed = False
        self._draft = MessageAccumulator(listener)
        self._calls = CallAssembler(tool_names(request.tools))
        self._details = _Details()
        self._extra: JsonObject = {}
        self._refusal: list[str] = []
        self._ending = ""
        self._usage = Usage(model_calls=1)
        self._model: str | None = None

    def parse_event(self, event: JsonObject) -> bool:
        if event.get("object") == "error":
            raise error_from_response(event)
        self._model = text_of(event.get("model")) or self._model
        progress = False
        for choice in objects_of(event.get("choices")):
            if choice.get("error"):
                raise error_from_response(choice)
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

    def parse_body(self, body: JsonObject) -> None:
        if "choices" not in body:
            raise error_from_response(body, 200)
        # Some gateways put an empty `delta` beside the message.
        choices = [
            {**choice, "delta": None} if choice.get("message") else choice
            for choice in objects_of(body["choices"])
        ]
        self.parse_event({**body, "choices": choices})
        self.closed = True

    def _message(self, message: JsonObject) -> bool:
        calls = [{**c, "index": n} for n, c in enumerate(objects_of(message.get("tool_calls")))]
        return self._delta({**message, "tool_calls": calls})

    def _delta(self, delta: JsonObject) -> bool:
        progress = False
        for key in REASONING_TEXT:
            if thought := text_of(delta.get(key)):
                self._draft.reasoning(thought, key)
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
            raise ProviderError(
                "the model wrote a tool call that the endpoint could not read", "bad_call"
            )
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


_STANDARD = frozenset({"index", "id", "type", "function"})
_NAME_PIECES = 256  # more than any name has characters


@dataclass(slots=True)
class _Call:
    index: int | None
    id: str = ""
    names: list[str] = field(default_factory=list)
    pieces: list[str] = field(default_factory=list)
    """Its arguments. Adding to a string would take quadratic time over an endless stream."""
    last: str = ""
    """Their last character that is not blank."""
    patience: int = 256 * MIB
    """How much more text `is_whole` will read, for the same reason."""
    extra: JsonObject = field(default_factory=dict)

    @property
    def arguments(self) -> str:
        if len(self.pieces) > 1:
            self.pieces = ["".join(self.pieces)]
        return "".join(self.pieces)

    def is_whole(self) -> bool:
        if self.last != "}" or self.patience < 0:
            return False
        self.patience -= len(self.arguments)
        return json_object(self.arguments) is not None

    def name(self, known: set[str]) -> str:
        pieces = [piece for piece, _ in groupby(self.names)]
        if len(pieces) > 1 and (whole := "".join(self.names)) in known:
            return whole
        if pieces and all(pieces[-1].startswith(piece) for piece in pieces):
            return pieces[-1]
        # Even when this is no tool: its first piece alone could be one that was never asked for.
        return "".join(pieces)


class CallAssembler:
    def __init__(self, known: set[str]) -> None:
        self._known = known
        self._calls: list[_Call] = []
        self._latest: dict[tuple[int | None, str], _Call] = {}
        """By index and id, either of which a fragment may leave out."""
        self.has_any = False

    def add(self, fragment: JsonObject) -> bool:
        """Takes one fragment, and says whether it held anything new."""
        function = object_of(fragment.get("function"))
        index = fragment["index"] if type(fragment.get("index")) is int else None
        id, name = text_of(fragment.get("id")), text_of(function.get("name"))
        arguments = arguments_of(function.get("arguments"))
        call = self._continued(index, id, name, arguments)
        if call and arguments.lstrip().startswith("{") and call.is_whole():
            same_call = not name or (id and id == call.id)
            if same_call and call.arguments.strip() in ("{}", arguments.strip()):
                call.pieces, call.last = [], ""  # a placeholder, or the whole call said once more
            elif name:
                call = None
        opened = call is None
        if call is None:
            self._calls.append(call := _Call(index))
            self._latest[index, ""] = self._latest[None, ""] = call
        if id and not call.id:
            call.id = id
            self._latest[call.index, id] = self._latest[None, id] = call
        if arguments:
            call.pieces.append(arguments)
            call.last = arguments.rstrip()[-1:] or call.last
        if name and len(call.names) < _NAME_PIECES:
            call.names.append(name)
        self.has_any |= bool(name or arguments)
        call.extra |= {k: v for k, v in fragment.items() if k not in _STANDARD and v is not None}
        return opened or bool(arguments)

    def _continued(self, index: int | None, id: str, name: str, arguments: str) -> _Call | None:
        """The call that a fragment belongs to, or `None` if it opens one."""
        latest = self._latest.get((index, id)) or self._latest.get((index, ""))
        if latest is None or (id and latest.id not in ("", id) and (name or index is None)):
            return None
        if not name or not latest.names:
            return latest
        renamed = name != latest.names[-1]
        if index is None and not id:
            # A name opens a call, unless it is only repeated beside unfinished arguments.
            going_on = (latest.pieces or arguments) and not renamed and not latest.is_whole()
            return latest if going_on else None
        if renamed and name in self._known and latest.name(self._known) in self._known - {name}:
            pieces_of_one = latest.name(self._known) + name in self._known or (
                not latest.pieces and name.startswith(latest.names[-1])
            )
            return latest if pieces_of_one else None
        return latest

    def calls(self) -> list[JsonObject]:
        return [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.name(self._known), "arguments": call.arguments},
                **call.extra,
            }
            for call in self._calls
            if call.names or call.pieces
        ]
