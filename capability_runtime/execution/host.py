"""What a run borrows from the runtime that drives it."""

from __future__ import annotations

import inspect
import os
import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import anyio.to_thread

from capability_runtime.config import RuntimeConfig
from capability_runtime.execution.resources import Resources
from capability_runtime.execution.service import Service
from capability_runtime.journal.playback import Playback
from capability_runtime.protocol.chat import ModelGateway
from capability_runtime.protocol.store import Store
from capability_runtime.registry.capability import Capability
from capability_runtime.registry.registry import Registry
from capability_runtime.registry.servers import Server, ToolServers
from capability_runtime.registry.signatures import is_async
from capability_runtime.specs.models import ModelSpec
from capability_runtime.specs.results import CapabilityResult
from capability_runtime.specs.values import JsonObject

if TYPE_CHECKING:
    from capability_runtime.execution.context import Context

Executor: TypeAlias = "Callable[[Capability, JsonObject, Context], Awaitable[CapabilityResult]]"

MAX_THREADS = 256
_HAS_PASSWORD = re.compile(r"://[^/]*:.*@|password=")
_SECRET_NAME = re.compile(r"KEY|TOKEN|SECRET|PASSW|CREDENTIAL", re.IGNORECASE)


@dataclass(frozen=True)
class Host:
    config: RuntimeConfig
    registry: Registry
    store: Store
    gateway: ModelGateway
    executors: Mapping[str, Executor]
    """How to run an `agent` and a `workflow`."""
    workspace: Path
    trajectory_dir: Path | None
    resources: Resources
    tool_servers: ToolServers
    services: list[Service]
    # Of our own, so that sync functions neither starve nor wait for the host's thread pool.
    threads: anyio.CapacityLimiter = field(
        default_factory=lambda: anyio.CapacityLimiter(MAX_THREADS)
    )

    async def call(self, callback: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Calls the host's code: on the event loop if it is async, and else in a thread."""
        if is_async(callback):
            return await callback(*args, **kwargs)
        value = await anyio.to_thread.run_sync(
            partial(callback, *args, **kwargs), abandon_on_cancel=True, limiter=self.threads
        )
        return await value if inspect.isawaitable(value) else value

    def secrets(
        self, models: Mapping[str, ModelSpec], servers: Mapping[str, Server]
    ) -> tuple[str, ...]:
        if isinstance(self.config.replay, Playback) and self.config.replay.is_sealed:
            return ()  # no key is used, and the verdict must not depend on which are set
        given = self.config.env_vars
        values = {value for name, value in given.items() if _SECRET_NAME.search(name)}
        for name in (name for server in servers.values() for name in server.spec.secret_names()):
            values.add(given.get(name) or os.environ.get(name, ""))
        return self.gateway.secrets(models, values | self._own_secrets)

    @cached_property
    def _own_secrets(self) -> set[str]:
        """Of a store's URL, the whole: its password alone may well be an ordinary word."""
        urls = {it for it in (self.config.store, os.environ.get("CAPRT_STORE")) if type(it) is str}
        names = ("CAPRT_TOKEN", "TEMPORAL_API_KEY")
        return {*filter(_HAS_PASSWORD.search, urls), *(os.environ.get(it, "") for it in names)}


def takes(callback: Callable[..., Any], count: int) -> bool:
    """Whether a callback wants that many positional arguments, the last being optional for us."""
    try:
        parameters = inspect.signature(callback).parameters.values()
    except ValueError:  # some built-ins have no signature
        return False
    named = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    last = named[count - 1] if len(named) >= count else None
    return last is not None and (last.default is last.empty or last.default is None)
