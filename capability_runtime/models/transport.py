"""Sends requests over HTTP through the `openai` client, with deadlines that progress extends."""

import os
import ssl
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterable
from contextlib import AbstractAsyncContextManager, aclosing
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, ClassVar, Protocol
from urllib.parse import parse_qsl, urlsplit

import anyio
import anyio.to_thread

from capability_runtime.errors import ModelError
from capability_runtime.models.errors import ProviderError, error_from_response, retry_after
from capability_runtime.models.parsing import parse
from capability_runtime.models.provider_metadata import with_provider_metadata
from capability_runtime.models.routes import Route, public_url
from capability_runtime.models.sse import DONE, EventDecoder
from capability_runtime.models.streaming import too_long
from capability_runtime.protocol.chat import ChatListener, ChatReply, ChatRequest
from capability_runtime.specs.models import Profile, profile_for
from capability_runtime.specs.values import JsonObject, JsonValue, digest

if TYPE_CHECKING:
    import httpx2
    import openai

NO_KEY = "no-key"
"""The SDK requires a key. A client that has this placeholder sends no `Authorization` header."""

_USAGE_GRACE_S = 5.0  # for token counts and [DONE] to follow the finish reason
_ERROR_BYTES = 1 << 20  # only the start of an error is shown
_DRAIN_S = 0.05  # for the body's last bytes, without which the connection cannot be used again


class ResponseParser(Protocol):
    """Builds one reply from an API's events."""

    finished: bool
    """Whether the model has stopped. Token counts may still follow."""
    closed: bool
    """Whether no more events can follow."""

    def parse_event(self, event: JsonObject) -> bool:
        """Parse one event of a stream, and return whether the reply made progress."""

    def parse_body(self, body: JsonObject) -> None:
        """Parse a reply that was not streamed."""

    def reply(self) -> ChatReply: ...


async def _limit_error_body(response: "httpx2.Response") -> None:
    """Limit an error's body, which the SDK would otherwise read however long it is."""
    import httpx2

    if response.is_success or not isinstance(response.stream, httpx2.AsyncByteStream):
        return
    body: httpx2.AsyncByteStream = response.stream

    class LimitedStream(httpx2.AsyncByteStream):
        async def __aiter__(self) -> AsyncIterator[bytes]:
            bytes_left = _ERROR_BYTES
            async with aclosing(aiter(body)) as chunks:  # type: ignore[type-var]
                async for chunk in chunks:
                    yield chunk
                    if (bytes_left := bytes_left - len(chunk)) < 0:
                        return

        async def aclose(self) -> None:
            await body.aclose()

    response.stream = LimitedStream()


class HttpBackend(ABC):
    """The base class of the backends for OpenAI's two APIs."""

    path: ClassVar[str]

    def __init__(self, client: "openai.AsyncOpenAI", profile: Profile | str | None = None) -> None:
        """Create a backend that sends its requests through `client`.

        Args:
            client: The backend never closes it.
            profile: A `Profile`, or the name of a built-in one. By default, the profile is chosen
                from the client's URL.
        """
        self.client = client
        self.url = public_url(str(client.base_url))
        written = Profile(extends=profile) if isinstance(profile, str) else profile
        self.profile = profile_for(written, self.url)

    async def complete(self, request: ChatRequest, listener: ChatListener) -> ChatReply:
        """Send one request without retrying, and stream the reply to `listener`.

        Raises `ModelError` if there is no usable reply.
        """
        if taken := sorted(request.settings.keys() & {"model", "messages", "input"}):
            raise ModelError(f"`settings` cannot hold '{taken[0]}', which the agent supplies")
        origin = digest(f"{self.url}{self.path} {request.model}")[:12]
        parser = self._parser(request, listener)
        await _Exchange(self, parser).run(self._body(request, origin))
        return with_provider_metadata(parser.reply(), request, origin)

    @abstractmethod
    def _body(self, request: ChatRequest, origin: str) -> JsonObject: ...

    @abstractmethod
    def _parser(self, request: ChatRequest, listener: ChatListener) -> ResponseParser: ...

    def _options(self, settings: JsonObject, tools: list[JsonObject]) -> JsonObject:
        """Return the part of a body that holds the settings and tools, under the server's names."""
        options = {"stream": self.profile.stream, **settings}
        if tools := [*tools, *(options.pop("tools", None) or ())]:
            options["tools"] = tools
        else:  # servers refuse these on a turn that offers no tools
            options.pop("tool_choice", None)
            options.pop("parallel_tool_calls", None)
        renamed = ((self.profile.rename.get(key, key), value) for key, value in options.items())
        return {key: value for key, value in renamed if key is not None}


class _Exchange:
    """One request and its response, under the profile's deadlines."""

    def __init__(self, backend: HttpBackend, parser: ResponseParser) -> None:
        self._backend = backend
        self._profile = backend.profile
        self._parser = parser
        self._scope = anyio.CancelScope()
        self._end = anyio.current_time() + self._profile.total_s
        self._limit = ""
        self._done = False

    async def run(self, body: JsonObject) -> None:
        self._set_deadline("first_token_s", self._profile.first_token_s)
        with self._scope:
            response = await self._post(body)
            try:
                await self._read(response)
            finally:
                with anyio.CancelScope(shield=True):
                    await response.aclose()
        if self._done or self._parser.finished:
            return
        if not self._scope.cancelled_caught:
            raise ModelError("the stream ended before the reply did", retryable=True)
        if self._scope.deadline >= self._end:
            raise ModelError(f"no end after {self._profile.total_s:g} s (the profile's total_s)")
        raise ModelError(f"no progress for {self._limit}", retryable=True)

    def _set_deadline(self, name: str, seconds: float) -> None:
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
        if client.timeout == openai.DEFAULT_TIMEOUT:  # keep a timeout that the host has set
            options["timeout"] = httpx2.Timeout(None, connect=self._profile.connect_s)
        if client.api_key == NO_KEY:
            options["headers"] = {"Authorization": openai.omit}
        try:
            # `create` would check every message against its types, at ten times the cost.
            return await client.post(
                self._backend.path, cast_to=httpx2.Response, body=body, options=options, stream=True
            )
        except openai.APIStatusError as error:
            try:
                error_body = parse(error.response.content)
            except ValueError:
                error_body = error.response.text
            wait = retry_after(error.response.headers)
            raise error_from_response(error_body, error.status_code, wait) from None
        except openai.APIConnectionError as error:
            raise _connection_error(error.__cause__ or error) from None
        except httpx2.RequestError as error:
            raise _connection_error(error) from None
        except openai.OpenAIError as error:
            raise ModelError(f"the client could not send the request: {error}") from None

    async def _read(self, response: "httpx2.Response") -> None:
        import httpx2

        decoder = EventDecoder()
        bytes_left = self._profile.max_reply_bytes
        try:
            async with aclosing(response.aiter_bytes()) as chunks:
                async for chunk in chunks:
                    if self._done:
                        continue
                    if (bytes_left := bytes_left - len(chunk)) < 0:
                        raise too_long(self._profile.max_reply_bytes)
                    self._handle(decoder.feed(chunk), is_json_body=False)
        except (httpx2.RequestError, OSError) as error:
            if not (self._done or self._parser.finished):
                raise _connection_error(error) from None
        else:
            if not self._done:
                self._handle(decoder.close(), is_json_body=bool(decoder.is_json_body))

    def _handle(self, events: Iterable[JsonValue], *, is_json_body: bool) -> None:
        parser, progress = self._parser, False
        for event in events:
            if type(event) is list or (type(event) is dict and event.get("error")):
                raise error_from_response(event)
            if type(event) is dict and is_json_body:
                parser.parse_body(event)
            elif type(event) is dict:
                progress |= parser.parse_event(event)
            if event is DONE or parser.closed:
                self._done = True
                self._scope.deadline = anyio.current_time() + _DRAIN_S
                return
        if progress:
            idle_s = self._profile.idle_s
            self._set_deadline("idle_s", min(idle_s, _USAGE_GRACE_S) if parser.finished else idle_s)


def _connection_error(error: BaseException) -> ModelError:
    # The SDK also accepts a host's client that is built on the older `httpx`.
    for http in map(import_module, filter(find_spec, ("httpx2", "httpx"))):
        if isinstance(error, http.ConnectTimeout):  # TCP has already retried
            return ProviderError("cannot connect (no answer in time)", "address")
        if isinstance(error, http.ConnectError | http.ProxyError):
            return ProviderError(f"cannot connect ({error})", "address", retryable=True)
    cause = str(error) or type(error).__name__
    return ModelError(f"the connection was lost ({cause})", retryable=True)


class ClientCache:
    """The clients and concurrency limits that a gateway holds on one event loop."""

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
            # The first import takes over half a second, which must not block other runs.
            await anyio.to_thread.run_sync(_import_sdk)
        if identity not in self._clients:
            self._clients[identity] = _new_client(route)
        return self._clients[identity]

    async def aclose(self) -> None:
        with anyio.CancelScope(shield=True):
            while self._clients:
                await self._clients.popitem()[1].close()


def _import_sdk() -> None:
    """Import the SDK from a frame of this package, so that a fork waits for the import."""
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
                verify=trust, event_hooks={"response": [_limit_error_body]}
            ),
            base_url=parts._replace(query="", fragment="").geturl(),
            default_query=dict(parse_qsl(parts.query)),
            api_key=route.key or NO_KEY,
            default_headers=_header_overrides(route.key) if route.has_own_url else None,
        )
    except (httpx2.InvalidURL, ValueError, ImportError, OSError) as error:
        raise ModelError(f"check the URL and the proxy and SSL variables: {error}") from None


def _header_overrides(key: str) -> dict[str, Any]:
    """Return headers that replace those which the SDK takes from OpenAI's variables."""
    import openai

    lines = os.environ.get("OPENAI_CUSTOM_HEADERS", "").splitlines()
    names = [line.partition(":")[0].strip() for line in lines if ":" in line]
    names += ["OpenAI-Organization", "OpenAI-Project"]
    omitted = {name: openai.omit for name in names if name.lower() != "authorization"}
    return {**omitted, "Authorization": f"Bearer {key or NO_KEY}"}
