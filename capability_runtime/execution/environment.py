"""What all runs borrow from the runtime that executes them."""

import inspect
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from capability_runtime.config import Provider, RuntimeConfig
from capability_runtime.execution.resources import Resources
from capability_runtime.execution.stragglers import Stragglers
from capability_runtime.execution.threads import Threads
from capability_runtime.protocol.chat import ModelGateway
from capability_runtime.protocol.events import WaitOpened
from capability_runtime.protocol.store import Store
from capability_runtime.registry.entries import Server, ToolServers
from capability_runtime.registry.registry import Registry
from capability_runtime.registry.signatures import is_async
from capability_runtime.specs.credentials import credentials_in, may_be_credential, passwords_in
from capability_runtime.specs.models import ModelSpec

READY_MADE = "__caprt_rule__"
"""Marks the providers in `tools`, which only compute, and so can be asked any number of times."""


@dataclass(frozen=True)
class RuntimeEnv:
    config: RuntimeConfig
    registry: Registry
    store: Store
    gateway: ModelGateway
    workspace: Path
    trajectory_dir: Path | None
    resources: Resources
    tool_servers: ToolServers
    stragglers: Stragglers
    threads: Threads = field(default_factory=Threads)

    @property
    def approval_rule(self) -> Provider | None:
        """The host's `approval_provider`, unless it is the prompt that takes its questions too."""
        provider = self.config.approval_provider
        return None if provider == self.config.human_io else provider

    @property
    def has_ready_made_rule(self) -> bool:
        return hasattr(self.approval_rule, READY_MADE)

    def provider_for(self, wait: WaitOpened) -> Provider | None:
        """Return the callback to ask. Only a person is asked whether to repeat a side effect."""
        if wait.kind == "approval" and not wait.ran_before:
            return self.config.approval_provider
        return None if wait.kind == "timer" else self.config.human_io

    async def call_user_code(
        self, callback: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> Any:
        """Call the host's code: on the event loop if it is async, and else in a thread."""
        if is_async(callback):
            return await callback(*args, **kwargs)
        return await self.threads.run(partial(callback, *args, **kwargs))

    def secrets(
        self, models: Mapping[str, ModelSpec], servers: Mapping[str, Server]
    ) -> tuple[str, ...]:
        """Return the credentials to mask, the longest first."""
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


def name_of(provider: Provider) -> str:
    return getattr(provider, "__name__", type(provider).__name__)


def accepts_positional(callback: Callable[..., Any], count: int) -> bool:
    """Whether a callback has the optional last parameter of its documented signatures."""
    try:
        parameters = inspect.signature(callback).parameters.values()
    except ValueError:  # some built-ins have no signature
        return False
    named = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    last = named[count - 1] if len(named) >= count else None
    return last is not None and (last.default is last.empty or last.default is None)
