"""The clients and concurrency limits that a gateway holds on one event loop."""

import os
import ssl
from contextlib import AbstractAsyncContextManager
from importlib import import_module
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl, urlsplit

import anyio
import anyio.to_thread

from capability_runtime.errors import ModelError
from capability_runtime.models.routes import Route
from capability_runtime.models.transport import NO_KEY, cut_error_short

if TYPE_CHECKING:
    import openai


class Pool:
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
