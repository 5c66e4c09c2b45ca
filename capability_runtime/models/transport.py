"""One request over HTTP through the `openai` client, under deadlines that count progress."""

import os
import ssl
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterable
from contextlib import AbstractAsyncContextManager, aclosing
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar, Protocol
from urllib.parse import parse_qsl, urlsplit

import anyio
import anyio.to_thread

from capability_runtime.errors import ModelError
from capability_runtime.models.draft import too_long
from capability_runtime.models.errors import ProviderError, error_from_response, retry_after
from capability_runtime.models.parsing import parse
from capability_runtime.models.provider_metadata import with_provider_metadata
from capability_runtime.models.routes import Route, public_url
from capability_runtime.models.sse import DONE, EventDecoder
from capability_runtime.protocol.chat import ChatListener, ChatReply, ChatRequest
from capability_runtime.specs.models import Profile, profile_for
from capability_runtime.specs.values import JsonObject, JsonValue, digest

if TYPE_CHECKING:
    import httpx2
    import openai

NO_KEY = "no-key"
"""The SDK insists on a key. A client that has this one sends no `Authorization` header."""

_USAGE_GRACE_S = 5.0  # for token counts and [DONE] to follow the finish reason
_ERROR_BYTES = 1 << 20  # of which only the first words are shown
_DRAIN_S = 0.05  # for the body's last bytes, without which the connection cannot be used again


class ResponseParser(Protocol):
    """Builds one reply from an API's events."""

    finished: bool
    """The model has stopped, though token counts may follow."""
    closed: bool
    """Nothing more can follow."""

    def parse_event(self, event: JsonObject) -> bool:
        """Takes one event of a stream, and says whether it brought the reply any further."""

    def parse_body(self, body: JsonObject) -> None:
        """Takes a reply that was not streamed."""

    def reply(self) -> ChatReply: ...


async def cut_error_short(response: "httpx2.Response") -> None:
    """A client's response hook. The SDK reads all of an error's body, however long it goes on."""
    import httpx2

    if response.is_success or not isinstance(response.stream, httpx2.AsyncByteStream):
        return
    body: httpx2.AsyncByteStream = response.stream

    class Start(httpx2.AsyncByteStream):
        async def __aiter__(self) -> AsyncIterator[bytes]:
            room = _ERROR_BYTES
            async with aclosing(aiter(body)) as chunks:  # type: ignore[type-var]
                async for chunk in chunks:
                    yield chunk
                    if (room := room - len(chunk)) < 0:
                        return

        async def aclose(self) -> None:
            await body.aclose()

    response.stream = Start()


class HttpBackend(ABC):
    """What the two OpenAI APIs share. The client stays its owner's to close."""

    path: ClassVar[str]

    def __init__(self, client: "openai.AsyncOpenAI", profile: Profile | str | None = None) -> None:
        self.client = client
        self.url = public_url(str(client.base_url))
        written = Profile(extends=profile) if isinstance(profile, str) else profile
        self.profile = profile_for(written, self.url)

    async def complete(self, request: ChatRequest, listener: ChatListener) -> ChatReply:
        """Makes one attempt. Raises `ModelError` when there is no usable reply."""
        if taken := sorted(request.settings.keys() & {"model", "messages", "input"}):
            raise ModelError(f"`settings` cannot hold '{taken[0]}', which the agent supplies")
        origin = digest(f"{self.url}{self.path} {request.model}")[:12]
        reader = self._reader(request, listener)
        await _Exchange(self, reader).run(self._body(request, origin))
        return with_provider_metadata(reader.reply(), request, origin)

    @abstractmethod
    def _body(self, request: ChatRequest, origin: str) -> JsonObject: ...

    @abstractmethod
    def _reader(self, request: ChatRequest, listener: ChatListener) -> ResponseParser: ...

    def _options(self, settings: JsonObject, tools: list[JsonObject]) -> JsonObject:
        """The part of a body that holds the settings and tools, under the server's names."""
        options = {"stream": self.profile.stream, **settings}
        if tools := [*tools, *(options.pop("tools", None) or ())]:
            options["tools"] = tools
        else:  # servers refuse these on a turn that offers no tools
            options.pop("tool_choice", None)
            options.pop("parallel_tool_calls", None)
        renamed = ((self.profile.rename.get(key, key), value) for key, value in options.items())
        return {key: value for key, value in renamed if key is not None}


class _Exchange:
    def __init__(self, backend: HttpBackend, reader: ResponseParser) -> None:
        self._backend = backend
        self._profile = backend.profile
        self._reader = reader
        self._scope = anyio.CancelScope()
        self._end = anyio.current_time() + self._profile.total_s
        self._limit = ""
        self._done = False

    async def run(self, body: JsonObject) -> None:
        self._allow("first_token_s", self._profile.first_token_s)
        with self._scope:
            response = await self._post(body)
            try:
                await self._read(response)
            finally:
                with anyio.CancelScope(shield=True):
                    await response.aclose()
        if self._done or self._reader.finished:
            return
        if not self._scope.cancelled_caught:
            raise ModelError("the stream ended before the reply did", retryable=True)
        if self._scope.deadline >= self._end:
            raise ModelError(f"no end after {self._profile.total_s:g} s (the profile's total_s)")
        raise ModelError(f"no progress for {self._limit}", retryable=True)

    def _allow(self, name: str, seconds: float) -> None:
        self._scope.deadline = min(anyio.current_time() + seconds, self._end)
        self._limit = f"{seconds:g} s (the profile's {name})"

    async def _post(self, body: JsonObject) -> "httpx2.Response":
        import httpx2
        import openai

        client = self._backend.client
        options: openai.RequestOptions = {
            "max_retries": 0,
            "follow_redirects": False,
            "security": {"bearer_auth": True},
        }
        if client.timeout == openai.DEFAULT_TIMEOUT:  # one that the host chose is kept
            options["timeout"] = httpx2.Timeout(None, connect=self._profile.connect_s)
        if client.api_key == NO_KEY:
            options["headers"] = {"Authorization": openai.omit}
        try:
            # `create` would check every message against its types, at ten times the cost.
            response = await client.post(
                self._backend.path, cast_to=httpx2.Response, body=body, options=options, stream=True
            )
        except openai.APIStatusError as error:
            try:
                said = parse(error.response.content)
            except ValueError:
                said = error.response.text
            wait = retry_after(error.response.headers)
            raise error_from_response(said, error.status_code, wait) from None
        except openai.APIConnectionError as error:
            raise _lost(error.__cause__ or error) from None
        except httpx2.RequestError as error:
            raise _lost(error) from None
        except openai.OpenAIError as error:
            raise ModelError(f"the client could not send the request: {error}") from None
        return response

    async def _read(self, response: "httpx2.Response") -> None:
        import httpx2

        decoder = EventDecoder()
        room = self._profile.max_reply_bytes
        try:
            async with aclosing(response.aiter_bytes()) as chunks:
                async for chunk in chunks:
                    if self._done:
                        continue
                    if (room := room - len(chunk)) < 0:
                        raise too_long(self._profile.max_reply_bytes)
                    self._take(decoder.feed(chunk), whole=False)
        except (httpx2.RequestError, OSError) as error:
            if not (self._done or self._reader.finished):
                raise _lost(error) from None
        else:
            if not self._done:
                self._take(decoder.close(), whole=bool(decoder.whole))

    def _take(self, events: Iterable[JsonValue], *, whole: bool) -> None:
        reader, progress = self._reader, False
        for event in events:
            if type(event) is list or (type(event) is dict and event.get("error")):
                raise error_from_response(event)
            if type(event) is dict and whole:
                reader.parse_body(event)
            elif type(event) is dict:
                progress |= reader.parse_event(event)
            if event is DONE or reader.closed:
                self._done = True
                self._scope.deadline = anyio.current_time() + _DRAIN_S
                return
        if progress:
            idle_s = self._profile.idle_s
            self._allow("idle_s", min(idle_s, _USAGE_GRACE_S) if reader.finished else idle_s)


def _lost(error: BaseException) -> ModelError:
    # By name, since a host's client may be built on either `httpx` or `httpx2`.
    kind = type(error).__name__
    if kind == "ConnectTimeout":  # TCP has tried again already
        return ProviderError("cannot connect (no answer in time)", "address")
    if kind in ("ConnectError", "ProxyError"):
        return ProviderError(f"cannot connect ({error})", "address", retryable=True)
    return ModelError(f"the connection was lost ({str(error) or kind})", retryable=True)


class ClientCache:
    def __init__(self) -> None:
        self._clients: dict[tuple[str, str, bool], openai.AsyncOpenAI] = {}
        self._limits: dict[tuple[str | None, int], anyio.Semaphore] = {}

    def limit(self, name: str | None, size: int) -> AbstractAsyncContextManager[object]:
        if (name, size) not in self._limits:
            self._limits[name, size] = anyio.Semaphore(size, fast_acquire=True)
        return self._limits[name, size]

    async def client(self, route: Route) -> "openai.AsyncOpenAI":
        identity = (route.url, route.key, route.has_own_url)
        if identity not in self._clients:
            # The first import takes over half a second, during which other runs should go on.
            await anyio.to_thread.run_sync(_import_sdk)
        if identity not in self._clients:
            self._clients[identity] = _new_client(route)
        return self._clients[identity]

    async def aclose(self) -> None:
        with anyio.CancelScope(shield=True):
            while self._clients:
                await self._clients.popitem()[1].close()


def _import_sdk() -> None:
    """A function of ours, since a fork waits only for the imports that we have begun."""
    import_module("openai")


def _new_client(route: Route) -> "openai.AsyncOpenAI":
    import httpx2
    import openai

    parts = urlsplit(route.url)
    # Loading the trusted roots takes 25 ms. Plain HTTP gets a context that trusts nobody instead.
    trust = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT) if parts.scheme == "http" else True
    try:
        return openai.AsyncOpenAI(
            http_client=openai.DefaultAsyncHttpxClient(
                verify=trust, event_hooks={"response": [cut_error_short]}
            ),
            base_url=parts._replace(query="", fragment="").geturl(),
            default_query=dict(parse_qsl(parts.query)),
            api_key=route.key or NO_KEY,
            default_headers=_withheld(route.key) if route.has_own_url else None,
        )
    except (httpx2.InvalidURL, ValueError, ImportError, OSError) as error:
        raise ModelError(f"check the URL and the proxy and SSL variables: {error}") from None


def _withheld(key: str) -> dict[str, Any]:
    """Overrides the headers that the SDK takes from the environment for the general endpoint."""
    import openai

    lines = os.environ.get("OPENAI_CUSTOM_HEADERS", "").splitlines()
    names = [line.partition(":")[0].strip() for line in lines if ":" in line]
    names += ["OpenAI-Organization", "OpenAI-Project"]
    omitted = {name: openai.omit for name in names if name.lower() != "authorization"}
    return {**omitted, "Authorization": f"Bearer {key or NO_KEY}"}
