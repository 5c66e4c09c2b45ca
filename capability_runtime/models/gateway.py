"""The one door to all models. Retries, fallbacks, limits, cost and secrets are handled here."""

import asyncio
import inspect
import random
import sys
from collections.abc import Container, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import anyio

from capability_runtime.errors import ConfigError, ContextWindowError, ModelError, ModelOutageError
from capability_runtime.log import log
from capability_runtime.models.bridge import FunctionBackend, HostBackend
from capability_runtime.models.chat import ChatCompletionsBackend
from capability_runtime.models.draft import RedactingListener
from capability_runtime.models.errors import ProviderError, is_outage
from capability_runtime.models.replies import (
    assign_call_ids,
    is_truncated,
    normalize,
    warnings_about,
)
from capability_runtime.models.responses import ResponsesBackend
from capability_runtime.models.routes import (
    Prices,
    Route,
    chain,
    native_route,
    require_model,
    setting,
)
from capability_runtime.models.transport import ClientCache, HttpBackend
from capability_runtime.protocol.chat import ChatBackend, ChatListener, ChatReply, ChatRequest
from capability_runtime.specs.credentials import SHORTEST, is_stand_in
from capability_runtime.specs.models import ModelSpec, Profile, profile_for
from capability_runtime.specs.results import Usage
from capability_runtime.specs.values import scrub, well_formed

if TYPE_CHECKING:
    import openai

_BACKENDS: dict[str, type[HttpBackend]] = {
    "chat": ChatCompletionsBackend,
    "responses": ResponsesBackend,
}
OFFLINE = "CAPRT_OFFLINE"
_LONGEST_COMPLAINT = 600
_jitter = random.SystemRandom().uniform  # leaves a host's seeded generator alone


class Gateway:
    """Implements `ModelGateway` over the built-in backends, or over the host's `backend`."""

    def __init__(self, backend: object = None, default_model: str | None = None) -> None:
        self._default_model = default_model
        self._host: ChatBackend | None = None
        self._client: openai.AsyncOpenAI | None = None
        self._pools: dict[asyncio.AbstractEventLoop, ClientCache] = {}
        self._prices = Prices()
        self._profile: Profile | None = None
        # A host that has a client has imported the SDK; others are spared the import.
        client_class = getattr(sys.modules.get("openai"), "AsyncOpenAI", ())
        if isinstance(backend, client_class):
            self._client = backend
        elif isinstance(backend, type):
            raise ConfigError(f"`backend` is the class {backend.__name__}; pass an instance of it")
        elif isinstance(backend, ChatBackend) and inspect.iscoroutinefunction(backend.complete):
            self._host = HostBackend(backend)
            if isinstance(backend, HttpBackend):
                self._client, self._profile = backend.client, backend.profile
        elif callable(backend):
            self._host = HostBackend(FunctionBackend(backend))
        elif backend is not None:
            raise ConfigError(
                f"`backend` is of type {type(backend).__name__}; pass an openai.AsyncOpenAI, a "
                "function of a ChatRequest, or a ChatBackend with `async def complete`"
            )

    def check(
        self, name: str | None, models: Mapping[str, ModelSpec], *, priced: bool = False
    ) -> None:
        """Raises `ConfigError` unless the model and its fallbacks have all that they need."""
        for route in self._routes(name, models):
            if priced and not self._prices.knows(route):
                raise ConfigError(
                    f"a cost budget needs a price for {route}: set `price` in its entry of "
                    '`models`, or get those of hosted models with: pip install ".[prices]"'
                )

    def cost(self, name: str | None, models: Mapping[str, ModelSpec], usage: Usage) -> float | None:
        return self._prices.cost(self._routes(name, models)[0], usage)

    def context_window(self, name: str | None, models: Mapping[str, ModelSpec]) -> int | None:
        entry = models.get(self._chosen(name) or "")
        return entry.context_window if entry else None

    def secrets(
        self, models: Mapping[str, ModelSpec], others: Iterable[str] = ()
    ) -> tuple[str, ...]:
        """Every key that is configured now and `others`, longest first, as one may hold another."""
        keys = [setting("OPENAI_API_KEY")]
        keys += [setting(entry.api_key_env) for entry in models.values() if entry.api_key_env]
        if self._client is not None:  # the headers, since Azure's may hold a token and no key
            keys += [value.removeprefix("Bearer ") for value in self._client.auth_headers.values()]
        keys = [*others, *(key for key in keys if not is_stand_in(key))]
        long_enough = {key for key in keys if len(key) >= SHORTEST}
        return tuple(sorted(long_enough, key=len, reverse=True))

    async def aclose(self) -> None:
        """Closes the clients that were made on this event loop. The next request makes new ones."""
        if pool := self._pools.get(asyncio.get_running_loop()):
            await pool.aclose()

    async def ask(
        self,
        request: ChatRequest,
        models: Mapping[str, ModelSpec],
        listener: ChatListener,
        secrets: tuple[str, ...] = (),
        call_ids: Container[str] | None = None,
    ) -> ChatReply:
        """One reply from the model or, failing that, from a fallback. Raises `ModelError`."""
        try:
            routes = self._routes(request.model, models)
        except ConfigError as error:
            raise ModelOutageError(str(error)) from None
        failures: list[str] = []
        kind = ModelError
        for route in routes:
            reply = await self._request_with_retries(route, request, models, listener, secrets)
            if isinstance(reply, ChatReply):
                assign_call_ids(reply.message, request, call_ids)
                if failures:
                    warning = f"{route} answered as a fallback, after {'; '.join(failures)}"
                    reply = replace(reply, warnings=(warning, *reply.warnings))
                return reply
            failures.append(str(reply))
            if isinstance(reply, ContextWindowError):
                raise ContextWindowError("; then ".join(failures))
            if isinstance(reply, ProviderError) and reply.cause == "refusal":
                raise ModelError("; then ".join(failures))  # an answer of a kind
            if isinstance(reply, ModelOutageError):
                kind = ModelOutageError
        raise kind("; then ".join(failures))

    def _chosen(self, name: str | None) -> str | None:
        return name or self._default_model or setting("CAPRT_MODEL") or None

    def _routes(self, name: str | None, models: Mapping[str, ModelSpec]) -> list[Route]:
        names = chain(self._chosen(name), models)
        if (self._client or not self._host) and setting(OFFLINE) not in ("", "0"):
            raise ConfigError(f"live model calls are forbidden ({OFFLINE}); use a stub or a mock")
        if self._client is not None:
            url = str(self._client.base_url)
            return [Route(n, models.get(require_model(n, models)), url) for n in names]
        if self._host is not None:
            return [Route(n, models.get(n or "")) for n in names]
        return [native_route(require_model(n, models), models) for n in names]

    async def _request_with_retries(
        self,
        route: Route,
        request: ChatRequest,
        models: Mapping[str, ModelSpec],
        listener: ChatListener,
        others: tuple[str, ...],
    ) -> ChatReply | ModelError:
        """Asks one model until it answers or there is no point in going on."""
        sent = request = ChatRequest(request.messages, request.tools, route.model, request.settings)
        attempt, profile = 0, profile_for(route.profile or self._profile)
        while True:
            attempt += 1
            own_key = () if is_stand_in(route.key) else (route.key,)
            secrets = partial(self.secrets, models, (*own_key, *others))
            relay = RedactingListener(listener, secrets, profile.max_reply_bytes)
            try:
                raw = await self._attempt(route, sent, relay)
                reply = self._finished(raw, route, sent, relay.secrets)
            except ModelError as error:
                relay.restart()
                words = _one_line(str(error), relay.secrets)
                delay = _delay(error, attempt, profile)
                if delay is None:
                    return _final(error, words, route, attempt)
                log("warning", "model.retry", model=route.name, delay_s=delay, error=words)
                if isinstance(error, ProviderError) and error.cause == "bad_call":
                    sent = _corrected(request, words)
            else:
                relay.finish(reply.message)
                return reply
            await anyio.sleep(delay)

    async def _attempt(
        self, route: Route, request: ChatRequest, relay: RedactingListener
    ) -> ChatReply:
        if route.entry and route.entry.max_concurrency:
            async with self._pool().limit(route.name, route.entry.max_concurrency):
                return await self._complete(route, request, relay)
        return await self._complete(route, request, relay)

    async def _complete(
        self, route: Route, request: ChatRequest, relay: RedactingListener
    ) -> ChatReply:
        backend = await self._backend(route)
        if self._host is None or self._client is not None:  # HTTP keeps its own deadlines
            return await backend.complete(request, relay)
        try:
            async with asyncio.timeout(seconds := profile_for(route.profile).total_s):
                return await backend.complete(request, relay)
        except TimeoutError:
            raise ModelError(f"no end after {seconds:g} s (the profile's total_s)") from None

    async def _backend(self, route: Route) -> ChatBackend:
        if self._host is not None:
            return self._host
        kind = _BACKENDS[route.entry.api if route.entry else "chat"]
        if self._client is not None:
            return HostBackend(kind(self._client, route.profile))
        return kind(await self._pool().client(route), route.profile)

    def _pool(self) -> ClientCache:
        loop = asyncio.get_running_loop()
        if loop not in self._pools:
            for ended in [other for other in list(self._pools) if other.is_closed()]:
                self._pools.pop(ended, None)
            self._pools[loop] = ClientCache()
        return self._pools[loop]

    def _finished(
        self, reply: ChatReply, route: Route, request: ChatRequest, secrets: tuple[str, ...]
    ) -> ChatReply:
        truncated = is_truncated(reply, request)
        message = normalize(reply.message, request, secrets, truncated)
        usage, cost = reply.usage, self._prices.cost(route, reply.usage)
        if usage.model_calls != 1 or usage.cost != cost:
            usage = replace(usage, model_calls=1, cost=cost)
        warnings = (*reply.warnings, *warnings_about(message, request))
        model = _one_line(reply.model, secrets) if reply.model else route.model
        return ChatReply(
            message, usage, model, truncated, tuple([_one_line(w, secrets) for w in warnings])
        )


def _delay(error: ModelError, attempt: int, profile: Profile) -> float | None:
    """How long to wait before the next attempt, or `None` if there should be none."""
    if not error.retryable or isinstance(error, ContextWindowError) or attempt >= profile.attempts:
        return None
    if isinstance(error, ProviderError) and error.cause == "bad_call":
        return 0.0
    asked = error.retry_after_s
    if asked is not None and asked > profile.max_delay_s:
        return None
    backoff = min(profile.delay_s * 2.0 ** min(attempt - 1, 32), profile.max_delay_s)
    # Jitter on top of the server's wish too, or all who were turned away return at once.
    return backoff * _jitter(0.5, 1) if asked is None else asked + backoff * _jitter(0, 0.5)


def _corrected(request: ChatRequest, words: str) -> ChatRequest:
    hint = (
        f"Your last reply was rejected ({words}). Try again. Call only the tools that are "
        "offered, with arguments in valid JSON that fit their schemas."
    )
    return replace(request, messages=[*request.messages, {"role": "user", "content": hint}])


def _final(error: ModelError, words: str, route: Route, attempts: int) -> ModelError:
    """The error as the user reads it: which model, what happened, and what to set."""
    message = f"{route}: {words}"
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
    return (
        ProviderError(message, error.cause)
        if isinstance(error, ProviderError)
        else ModelError(message)
    )


def _one_line(text: str, secrets: tuple[str, ...]) -> str:
    """A server's words, fit to print. Scrubbed before they are cut, or half a key would stay."""
    line = " ".join(well_formed(scrub(text, secrets)).split())
    if len(line) > _LONGEST_COMPLAINT:
        line = line[: _LONGEST_COMPLAINT - 1] + "…"
    return line if line.isprintable() else "".join(filter(str.isprintable, line))
