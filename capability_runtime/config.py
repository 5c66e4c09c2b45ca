"""Everything that a host can set."""

import os
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from inspect import iscoroutinefunction
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeAlias, get_args, runtime_checkable

from capability_runtime.errors import ConfigError, suggest
from capability_runtime.protocol.chat import ChatBackend, ChatRequest
from capability_runtime.protocol.computer import Computer
from capability_runtime.protocol.engine import WorkflowEngine
from capability_runtime.protocol.scheduler import Scheduler
from capability_runtime.protocol.store import Store
from capability_runtime.specs.limits import MIB, Limits
from capability_runtime.specs.models import Budget
from capability_runtime.specs.results import Wait
from capability_runtime.specs.skills import Skill, SkillsConfig
from capability_runtime.specs.tracing import Tracing

if TYPE_CHECKING:
    from openai import AsyncOpenAI

Mode: TypeAlias = Literal["sdk_native", "bridge", "mock"]
Strictness: TypeAlias = Literal["error", "warn", "off"]
Provider: TypeAlias = Callable[[Wait], object]
FilePath: TypeAlias = str | PathLike[str]

_GUARDS = ("max_depth", "max_total_loop_iterations")
_UNITS = {"": 1, "kib": 1024, "mib": MIB, "gib": 1024 * MIB}
_BOUNDS = ("tool_result_chars", "screenshots", *_GUARDS)


@runtime_checkable
class LoadedRecording(Protocol):
    """A recording that has already been read from its file."""

    path: Path


def _is_middleware(entry: object) -> bool:
    methods = (getattr(entry, name, None) for name in ("call", "model"))
    return not isinstance(entry, type) and any(map(iscoroutinefunction, methods))


@dataclass(frozen=True, kw_only=True)
class RuntimeConfig:
    """`docs/python.md` describes each field. Any callback may be sync or async."""

    mode: Mode | None = None
    backend: "ChatBackend | AsyncOpenAI | Callable[[ChatRequest], object] | None" = None
    mock_handler: Callable[..., object] | None = None
    dry_run: bool = False
    stubs: Mapping[str, object] = field(default_factory=dict)
    replay: FilePath | LoadedRecording | None = None
    model: str | None = None
    system_prompt: str | None = None

    custom_tools: Sequence[object] = ()
    deps_factory: Callable[[str | None, str], Any] | None = None
    workflow_engine: WorkflowEngine | None = None
    scheduler: Scheduler | None = None
    middleware: Sequence[object] = ()

    store: Store | str | None = field(default=None, repr=False)
    state_dir: FilePath | None = None
    workspace_root: FilePath | Callable[[str | None], FilePath | Awaitable[FilePath]] | None = None
    env_vars: Mapping[str, str] = field(default_factory=dict, repr=False)

    max_depth: int = 10
    max_total_loop_iterations: int = 50_000
    budget: Budget | Mapping[str, float] | None = None
    limits: Limits = field(default_factory=Limits)
    preflight_mode: Strictness = "error"
    output_validator: Callable[..., object] | None = None
    output_validation_mode: Strictness | None = None

    approval_provider: Provider | None = None
    human_io: Provider | None = None
    cancel_checker: Callable[[], bool | Awaitable[bool]] | None = None
    on_event: Callable[..., object] | None = None
    tracing: Tracing | None = None

    trajectory_dir: FilePath | None = None
    skills_config: SkillsConfig | None = None
    in_memory_skills: Sequence[Skill] = ()
    computer: Computer | None = None

    grace_s: float = 1.0
    lease_s: float = 30.0
    park_after_s: float = 60.0

    def __post_init__(self) -> None:
        if self.mode is None:
            implied = (
                "mock"
                if self.mock_handler or self.dry_run
                else "bridge"
                if self.backend
                else "sdk_native"
            )
            object.__setattr__(self, "mode", implied)
        if self.output_validation_mode is None:
            strictness = "error" if self.output_validator else "off"
            object.__setattr__(self, "output_validation_mode", strictness)
        for wrong, message in self._rules():
            if wrong:
                raise ConfigError(message)

    @property
    def bounds(self) -> dict[str, int]:
        """The limits and guards that shape a run, where they are not the defaults."""
        mine, usual = ({**vars(it), **asdict(it.limits)} for it in (self, RuntimeConfig()))
        return {name: mine[name] for name in _BOUNDS if mine[name] != usual[name]}

    def with_bounds(self, bounds: Mapping[str, int], *, guards: bool) -> "RuntimeConfig":
        """With the `bounds` of another. Its `guards` too, or only what shapes requests."""
        usual = asdict(Limits())
        shaping = {name: bounds.get(name, usual[name]) for name in _BOUNDS if name in usual}
        own: dict[str, Any] = {
            name: bounds[name] for name in bounds.keys() & set(_BOUNDS) - shaping.keys() if guards
        }
        limits = replace(self.limits, **shaping)
        return replace(self, limits=limits, **own) if own or limits != self.limits else self

    def _rules(self) -> list[tuple[object, str]]:
        choices = {"mode": Mode, "preflight_mode": Strictness, "output_validation_mode": Strictness}
        amounts = ("max_depth", "max_total_loop_iterations", "grace_s", "lease_s", "park_after_s")
        callbacks = ["mock_handler", "deps_factory", "output_validator", "approval_provider"]
        callbacks += ["human_io", "cancel_checker", "on_event"]
        value = vars(self)
        return [
            *(
                (value[name] not in get_args(kind), f"{name} must be one of {get_args(kind)}")
                for name, kind in choices.items()
            ),
            *(
                (
                    type(value[name]) not in (int, float) or value[name] < 0,
                    f"{name} must be a number, 0 or more",
                )
                for name in amounts
            ),
            *(
                (not (value[name] is None or callable(value[name])), f"{name} must be a function")
                for name in callbacks
            ),
            (
                not isinstance(self.skills_config, SkillsConfig | None),
                "skills_config must be a SkillsConfig",
            ),
            (
                not all(isinstance(skill, Skill) for skill in self.in_memory_skills),
                "in_memory_skills must be a list of Skill objects",
            ),
            (not isinstance(self.tracing, Tracing | None), "tracing must be a Tracing"),
            (
                self.scheduler and not isinstance(self.scheduler, Scheduler),
                "scheduler must be a Scheduler, such as temporal.TemporalScheduler(address)",
            ),
            (
                self.scheduler and not (self.store or self.state_dir),
                "a scheduler needs a `store` that its workers can reach too",
            ),
            (
                not (
                    isinstance(self.middleware, Sequence)
                    and all(map(_is_middleware, self.middleware))
                ),
                "middleware must be a list of instances, not classes, "
                "each with an async `call` method, an async `model` method, or both",
            ),
            (self.lease_s == 0, "lease_s must be more than 0"),
            (self.mode == "bridge" and not self.backend, "mode 'bridge' needs a backend"),
            (self.mode == "sdk_native" and self.backend, "a backend needs mode 'bridge'"),
            (self.mode != "mock" and self.mock_handler, "a mock_handler needs mode 'mock'"),
            (self.mode != "mock" and self.dry_run, "a dry_run needs mode 'mock'"),
            (self.mode == "mock" and self.replay, "mock mode asks no model, so leave out replay"),
            (
                self.output_validation_mode != "off" and not self.output_validator,
                "output_validation_mode needs an output_validator",
            ),
            (
                self.workflow_engine and not isinstance(self.workflow_engine, WorkflowEngine),
                "workflow_engine must be an object with an async `execute` method",
            ),
            (
                isinstance(self.workflow_engine, type),
                "workflow_engine must be an instance, not a class",
            ),
        ]


def limits_from_environment() -> dict[str, Any]:
    """`CAPRT_LIMITS` as fields of a `RuntimeConfig`, for where no host builds one."""
    known, given = [*asdict(Limits()), *_GUARDS], {}
    for pair in os.environ.get("CAPRT_LIMITS", "").replace(",", " ").split():
        match = re.fullmatch(r"(?:limits\.)?(\w+)=([0-9][0-9_]{0,19})(?i:([kmg]ib)?)", pair)
        if not match:
            example = "value_bytes=64MiB,max_total_loop_iterations=200000"
            raise ConfigError(f"CAPRT_LIMITS has '{pair}'; write name=number, as in {example}")
        if (name := match[1]) not in known:
            raise ConfigError(f"CAPRT_LIMITS has the unknown limit '{name}'{suggest(name, known)}")
        given[name] = int(match[2].replace("_", "")) * _UNITS[(match[3] or "").lower()]
    guards = {name: given.pop(name) for name in _GUARDS if name in given}
    return {"limits": Limits(**given), **guards}
