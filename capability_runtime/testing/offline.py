"""What test cases and recordings share: a run in memory, in the test's own folder."""

import asyncio
import os
import time
from collections.abc import Callable, Coroutine, Sequence
from contextlib import chdir, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from capability_runtime.assembly import assemble
from capability_runtime.config import RuntimeConfig, limits_from_environment
from capability_runtime.errors import ManifestError, RuntimeFrameworkError
from capability_runtime.journal import Event, Mail, MemoryStore
from capability_runtime.registry.registry import Registry
from capability_runtime.runtime import Runtime
from capability_runtime.specs.results import CapabilityResult
from capability_runtime.specs.values import JsonValue
from capability_runtime.testing.scripted import forbid_live_models


@dataclass(slots=True)
class Verdict:
    """The outcome of one offline test."""

    failures: list[str] = field(default_factory=list)
    """How the run differed from what was expected. Each may have several lines."""
    error: str | None = None
    """Why the test could not be run at all."""
    updated: bool = False
    """Whether an update rewrote the recording."""
    live_calls: int = 0
    """Model calls that an update paid for."""
    seconds: float = 0.0
    events: Sequence[Event] = field(default=(), repr=False)

    @property
    def passed(self) -> bool:
        """Whether the test ran and went as expected."""
        return not (self.failures or self.error)

    def __str__(self) -> str:
        return self.error or "\n".join(self.failures)


@dataclass(frozen=True, slots=True)
class OfflineTest:
    """One case of a `*.test.yaml`, or one `*.recording.jsonl`."""

    path: Path
    name: str
    line: int
    manifests: tuple[Path, ...]
    _body: Callable[[], Coroutine[Any, Any, Verdict]] = field(repr=False)
    _may_ask: bool = field(default=False, repr=False)

    def run(self) -> Verdict:
        """Run the test in an event loop of its own, with its folder as the current one."""
        began = time.perf_counter()
        try:
            guard = nullcontext() if self._may_ask else forbid_live_models()
            with chdir(self.path.absolute().parent), guard:
                verdict = asyncio.run(self._body())
        except RuntimeFrameworkError as error:
            verdict = Verdict(error=str(error))
        verdict.seconds = time.perf_counter() - began
        return verdict


def load_registry(manifests: Sequence[Path], specs: Sequence[object]) -> Registry:
    registry = assemble(RuntimeConfig(**limits_from_environment())).env.registry
    registry.register(specs)
    for manifest in manifests:
        registry.load(Path(os.path.relpath(manifest)), strict=True)
    if problems := registry.check(registry.entries.capabilities.values()):
        raise ManifestError(problems)
    return registry


async def run_offline(
    config: RuntimeConfig,
    manifests: Sequence[Path],
    id: str,
    input: JsonValue,
    run_id: str | None = None,
) -> tuple[CapabilityResult, list[Event]]:
    """Outside a recording, a timer that parks the run ends at once."""
    async with Runtime(replace(config, store=(store := MemoryStore()))) as runtime:
        for manifest in manifests:
            runtime.load(manifest)
        result = await runtime.run(id, input, run_id=run_id or "offline-test")
        # Time stands still while a person is waited for, so that a case can expect `pending`.
        while {wait.kind for wait in result.waits} == {"timer"} and not config.replay:
            first = min(result.waits, key=lambda wait: wait.due_at or 0)
            await store.post(Mail(first.run_id, first.id))
            result = await runtime.resume(result.run_id)
    return result, await store.read(result.run_id)
