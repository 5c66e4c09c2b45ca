"""Every model request goes through the gateway, for retries, fallbacks, cost and redaction."""

import asyncio
import inspect
from collections.abc import Container, Iterable, Mapping
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import anyio

from capability_runtime.backoff import backoff
from capability_runtime.errors import ConfigError, ContextWindowError, ModelError, ModelOutageError
from capability_runtime.log import log
from capability_runtime.models import replies, routes
from capability_runtime.models.bridge import FunctionBackend, HostBackend
from capability_runtime.models.chat import ChatCompletionsBackend
from capability_runtime.models.errors import ProviderError, is_outage
from capability_runtime.models.responses import ResponsesBackend
from capability_runtime.models.routes import Prices, Route, require_model, setting
from capability_runtime.models.streaming import RedactingListener
from capability_runtime.models.transport import ClientCache, HttpBackend
from capability_runtime.protocol.chat import ChatBackend, ChatListener, ChatReply, ChatRequest
from capability_runtime.specs.credentials import SHORTEST, is_placeholder, spellings_of
from capability_runtime.specs.models import ModelSpec, Profile, profile_for
from capability_runtime.specs.results import Usage
from capability_runtime.specs.values import scrub, well_formed

if TYPE_CHECKING:
    import openai

OFFLINE = "CAPRT_OFFLINE"
_MAX_ERROR_CHARS = 600


class Gateway:
    """Implements `ModelGateway` over the built-in backends, or over the host's `backend`."""

    def __init__(self, backend: object = None, default_model: str | None = None) -> None:
        self._default_model = default_model
        self._host: ChatBackend | None = None
        self._client: openai.AsyncOpenAI | None = None
        self._caches: dict[asyncio.AbstractEventLoop, ClientCache] = {}
        self._prices = Prices()
        self._profile: Profile | None = None
        if isinstance(backend, type):
            raise ConfigError(f"`backend` is the class {backend.__name__}; pass an instance of it")
        if isinstance(backend, ChatBackend) and inspect.iscoroutinefunction(backend.complete):
            self._host = HostBackend(backend)
            if isinstance(backend, HttpBackend):
                self._client, self._profile = backend.client, backend.profile
        elif callable(backend):
            self._host = HostBackend(FunctionBackend(backend))
        elif backend is not None:
            self._client = _as_client(backend)

    def check(
        self, name: str | None, models: Mapping[str, ModelSpec], *, priced: bool = False
    ) -> None:
        """Raise `ConfigError` if the model or one of its fallbacks is not fully configured."""
        for route in self._routes(name, models):
            if priced and self._prices.cost(route, Usage(1, 1, 1)) is None:
                raise ConfigError(
                    f"a cost budget needs a price for {route}: set `price` in its entry of "
                    '`models`, or get those of hosted models with: pip install ".[prices]"'
                )

    def cost(self, name: str | None, models: Mapping[str, ModelSpec], usage: Usage) -> float | None:
        return self._prices.cost(self._routes(name, models)[0], usage)

    def context_window(self, name: str | None, models: Mapping[str, ModelSpec]) -> int | None:
        entry = models.get(self._model_name(name) or "")
        return entry.context_window if entry else None

    def secrets(
        self, models: Mapping[str, ModelSpec], others: Iterable[str] = ()
    ) -> tuple[str, ...]:
        """Return the configured keys and `others`, longest first, since one may contain another."""
        keys = [setting("OPENAI_API_KEY")]
        keys += [setting(entry.api_key_env) for entry in models.values() if entry.api_key_env]
        if self._client is not None:  # Azure's headers may hold a token instead of a key
            keys += [value.removeprefix("Bearer ") for value in self._client.auth_headers.values()]
        keys = [*others, *(key for key in keys if not is_placeholder(key))]
        long_enough = {text for key in keys if len(key) >= SHORTEST for text in spellings_of(key)}
        return tuple(sorted(long_enough, key=len, reverse=True))

    async def aclose(self) -> None:
        """Close the clients that were made on this event loop. A later request makes new ones."""
        if cache := self._caches.get(asyncio.get_running_loop()):
            await cache.aclose()

    async def ask(
        self,
        request: ChatRequest,
        models: Mapping[str, ModelSpec],
        listener: ChatListener,
        secrets: tuple[str, ...] = (),
        call_ids: Container[str] | None = None,
    ) -> ChatReply:
        """Return a reply from the model, or from a fallback if it fails. Raises `ModelError`."""
        try:
            chain = self._routes(request.model, models)
        except ConfigError as error:
            raise ModelOutageError(str(error)) from None
        failures: list[str] = []
        kind = ModelError
        for route in chain:
            reply = await self._request_with_retries(route, request, models, listener, secrets)
            if isinstance(reply, ChatReply):
                replies.assign_call_ids(reply.message, request, call_ids)
                if failures:
                    warning = f"{route} answered as a fallback, after {'; '.join(failures)}"
                    reply = replace(reply, warnings=(warning, *reply.warnings))
                return reply
            failures.append(str(reply))
            if isinstance(reply, ContextWindowError):
                raise ContextWindowError("; then ".join(failures))
            if isinstance(reply, ProviderError) and reply.cause == "refusal":
                raise ModelError("; then ".join(failures))  # a refusal is the model's answer
            if isinstance(reply, ModelOutageError):
                kind = ModelOutageError
        raise kind("; then ".join(failures))

    def normalize_reply(
        self,
        reply: ChatReply,
        request: ChatRequest,
        secrets: tuple[str, ...],
        call_ids: Container[str] | None,
    ) -> ChatReply:
        message = replies.normalize(reply.message, request, secrets, reply.truncated)
        replies.assign_call_ids(message, request, call_ids)
        warnings = tuple(_one_line(warning, secrets) for warning in reply.warnings)
        model = reply.model and _one_line(reply.model, secrets)
        return replace(reply, message=message, model=model, warnings=warnings)

    def _model_name(self, name: str | None) -> str | None:
        return name or self._default_model or setting("CAPRT_MODEL") or None

    def _routes(self, name: str | None, models: Mapping[str, ModelSpec]) -> list[Route]:
        names = routes.fallback_chain(self._model_name(name), models)
        if (self._client or not self._host) and setting(OFFLINE) not in ("", "0"):
            raise ConfigError(f"live model calls are forbidden ({OFFLINE}); use a stub or a mock")
        if self._client is not None:
            url = str(self._client.base_url)
            return [Route(n, models.get(require_model(n, models)), url) for n in names]
        if self._host is not None:
            return [Route(n, models.get(n or "")) for n in names]
        return [routes.native_route(require_model(n, models), models) for n in names]

    async def _request_with_retries(
        self,
        route: Route,
        request: ChatRequest,
        models: Mapping[str, ModelSpec],
        listener: ChatListener,
        others: tuple[str, ...],
    ) -> ChatReply | ModelError:
        """Return one model's reply, or its last error once no retry is left."""
        if request.model != route.model:
            request = replace(request, model=route.model)
        sent = request
        attempt, profile = 0, profile_for(route.profile or self._profile)
        while True:
            attempt += 1
            own_key = () if is_placeholder(route.key) else (route.key,)
            secrets = partial(self.secrets, models, (*own_key, *others))
            redactor = RedactingListener(listener, secrets, profile.max_reply_bytes)
            try:
                raw = await self._attempt(route, sent, redactor)
                reply = self._normalized(raw, route, sent, redactor.secrets)
            except ModelError as error:
                redactor.restart()
                description = _one_line(str(error), redactor.secrets)
                delay = _retry_delay(error, attempt, profile)
                if delay is None:
                    return _final_error(error, description, route, attempt)
                log("warning", "model.retry", model=route.name, delay_s=delay, error=description)
                if isinstance(error, ProviderError) and error.cause == "bad_call":
                    sent = _with_correction(request, description)
            else:
                redactor.finish(reply.message)
                return reply
            await anyio.sleep(delay)

    async def _attempt(
        self, route: Route, request: ChatRequest, redactor: RedactingListener
    ) -> ChatReply:
        size = route.entry and route.entry.max_concurrency
        async with self._cache().limit(route.name, size) if size else nullcontext():
            backend = await self._backend(route)
            if self._host is None or self._client is not None:  # these have their own deadlines
                return await backend.complete(request, redactor)
            try:
                async with asyncio.timeout(seconds := profile_for(route.profile).total_s):
                    return await backend.complete(request, redactor)
            except TimeoutError:
                raise ModelError(f"no end after {seconds:g} s (the profile's total_s)") from None

    async def _backend(self, route: Route) -> ChatBackend:
        if self._host is not None:
            return self._host
        is_responses = route.entry and route.entry.api == "responses"
        kind = ResponsesBackend if is_responses else ChatCompletionsBackend
        if self._client is not None:
            return HostBackend(kind(self._client, route.profile))
        return kind(await self._cache().client(route), route.profile)

    def _cache(self) -> ClientCache:
        loop = asyncio.get_running_loop()
        if loop not in self._caches:
            for ended in [other for other in list(self._caches) if other.is_closed()]:
                self._caches.pop(ended, None)
            self._caches[loop] = ClientCache()
        return self._caches[loop]

    def _normalized(
        self, reply: ChatReply, route: Route, request: ChatRequest, secrets: tuple[str, ...]
    ) -> ChatReply:
        truncated = replies.is_truncated(reply, request)
        message = replies.normalize(reply.message, request, secrets, truncated)
        usage = replace(reply.usage, model_calls=1, cost=self._prices.cost(route, reply.usage))
        warnings = (*reply.warnings, *replies.warnings_about(message, request))
        warnings = tuple(_one_line(warning, secrets) for warning in warnings)
        model = _one_line(reply.model, secrets) if reply.model else route.model
        return ChatReply(message, usage, model, truncated, warnings)


def _as_client(backend: object) -> "openai.AsyncOpenAI":
    import openai  # slow to import, so this is the last kind of backend that is tried

    if isinstance(backend, openai.AsyncOpenAI):
        return backend
    raise ConfigError(
        f"`backend` is of type {type(backend).__name__}; pass an openai.AsyncOpenAI, a "
        "function of a ChatRequest, or a ChatBackend with `async def complete`"
    )


def _retry_delay(error: ModelError, attempt: int, profile: Profile) -> float | None:
    """Return the seconds to wait before the next attempt, or `None` to give up."""
    if not error.retryable or isinstance(error, ContextWindowError) or attempt >= profile.attempts:
        return None
    if isinstance(error, ProviderError) and error.cause == "bad_call":
        return 0.0
    asked = error.retry_after_s
    if asked is not None and asked > profile.max_delay_s:
        return None
    delay = backoff(attempt, profile.delay_s, profile.max_delay_s)
    # Add jitter to Retry-After too, or all clients that were refused would return at once.
    return delay if asked is None else asked + delay / 2


def _with_correction(request: ChatRequest, description: str) -> ChatRequest:
    hint = (
        f"Your last reply was rejected ({description}). Try again. Call only the tools that are "
        "offered, with arguments in valid JSON that fit their schemas."
    )
    return replace(request, messages=[*request.messages, {"role": "user", "content": hint}])


def _final_error(error: ModelError, description: str, route: Route, attempts: int) -> ModelError:
    """Return the error for the user, which names the model, the cause and the remedy."""
    message = f"{route}: {description}"
    if attempts > 1:
        message += f", after {attempts} attempts"
    if error.retry_after_s:
        message += f"; it asks for a wait of {error.retry_after_s:.0f} s"
    if isinstance(error, ContextWindowError):
        return ContextWindowError(message)
    if isinstance(error, ProviderError) and (remedy := route.remedy(error.cause)):
        message += f"; {remedy}"
    if is_outage(error):
        return ModelOutageError(message)
    if isinstance(error, ProviderError):
        return ProviderError(message, error.cause)
    return ModelError(message)


def _one_line(text: str, secrets: tuple[str, ...]) -> str:
    """Return a server's text as one printable line. It is redacted first, so no key is cut."""
    line = " ".join(well_formed(scrub(text, secrets)).split())
    if len(line) > _MAX_ERROR_CHARS:
        line = line[: _MAX_ERROR_CHARS - 1] + "…"
    return line if line.isprintable() else "".join(filter(str.isprintable, line))
