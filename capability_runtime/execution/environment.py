"""What a run borrows from the runtime that drives it."""

from __future__ import annotations

import inspect
import os
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from capability_runtime.config import RuntimeConfig
from capability_runtime.execution.plugins import Plugin
from capability_runtime.execution.quarantine import Quarantine
from capability_runtime.execution.resources import Resources
from capability_runtime.execution.stragglers import Stragglers
from capability_runtime.execution.threads import Threads
from capability_runtime.journal.playback import Playback
from capability_runtime.protocol.chat import ModelGateway
from capability_runtime.protocol.store import Store
from capability_runtime.registry.capability import Capability
from capability_runtime.registry.registry import Registry
from capability_runtime.registry.servers import Server, ToolServers
from capability_runtime.registry.signatures import is_async
from capability_runtime.specs.credentials import credentials_in, may_be_credential, passwords_in
from capability_runtime.specs.models import ModelSpec
from capability_runtime.specs.results import CapabilityResult
from capability_runtime.specs.values import JsonObject

if TYPE_CHECKING:
    from capability_runtime.execution.context import Context

Executor: TypeAlias = "Callable[[Capability, JsonObject, Context], Awaitable[CapabilityResult]]"


@dataclass(frozen=True)
class RuntimeEnv:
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
    services: list[Plugin]
    threads: Threads = field(default_factory=Threads)
    quarantine: Quarantine = field(default_factory=Quarantine)
    stragglers: Stragglers = field(default_factory=Stragglers)

    async def call_user_code(
        self, callback: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> Any:
        """Calls the host's code: on the event loop if it is async, and else in a thread."""
        if is_async(callback):
            return await callback(*args, **kwargs)
        return await self.threads.run(partial(callback, *args, **kwargs))

    def secrets(
        self, models: Mapping[str, ModelSpec], servers: Mapping[str, Server]
    ) -> tuple[str, ...]:
        if isinstance(self.config.replay, Playback) and self.config.replay.is_sealed:
            return ()  # no key is used, and the verdict must not depend on which are set
        given = self.config.env_vars
        values = {*credentials_in(os.environ), *credentials_in(given)}
        declared = ["CAPRT_TOKEN", "TEMPORAL_API_KEY"]
        for spec in (server.spec for server in servers.values()):
            declared += filter(None, [spec.token_env, *spec.headers_from.values()])
            passed_on = (given.get(name) or os.environ.get(name, "") for name in spec.env_from)
            values.update(filter(may_be_credential, passed_on))
        values.update(given.get(name) or os.environ.get(name, "") for name in declared)
        if isinstance(self.config.store, str):
            values.update(passwords_in(self.config.store))
        return self.gateway.secrets(models, values)


def accepts_positional(callback: Callable[..., Any], count: int) -> bool:
    """Whether a callback wants that many positional arguments, the last being optional for us."""
    try:
        parameters = inspect.signature(callback).parameters.values()
    except ValueError:  # some built-ins have no signature
        return False
    named = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    last = named[count - 1] if len(named) >= count else None
    return last is not None and (last.default is last.empty or last.default is None)
