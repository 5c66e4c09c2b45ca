"""What a run runs on. It is pinned when the run starts, so a later edit cannot change the run."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from capability_runtime.errors import CapabilityNotFoundError, ConfigError, ManifestError, suggest
from capability_runtime.execution.environment import RuntimeEnv
from capability_runtime.execution.providers import approval_rule
from capability_runtime.journal.playback import Playback
from capability_runtime.journal.state import RunState
from capability_runtime.log import log
from capability_runtime.registry.capability import Capability
from capability_runtime.registry.registry import reachable
from capability_runtime.registry.servers import Server
from capability_runtime.specs.capabilities import AgentSpec
from capability_runtime.specs.mcp import McpServerSpec
from capability_runtime.specs.models import ModelSpec
from capability_runtime.specs.values import BadValue, JsonObject, encode, to_json


@dataclass(frozen=True, kw_only=True)
class PinnedSpecs:
    capabilities: dict[str, Capability] = field(default_factory=dict)
    models: dict[str, ModelSpec] = field(default_factory=dict)
    servers: dict[str, Server] = field(default_factory=dict)
    workspace: Path | None = None
    mode: str | None = None
    dry_run: bool = False
    system_prompt: str | None = None
    recording: Playback | None = None
    stubs: tuple[str, ...] = ()
    manifests: tuple[str, ...] = ()
    skill_folders: tuple[Path, ...] = ()
    warnings: tuple[str, ...] = ()
    """What the check found, under `preflight_mode="warn"`."""
    bounds: dict[str, int] = field(default_factory=dict)
    trajectory_dir: Path | str | None = None
    approval_rule: bool = False
    """Whether the host has a rule that must see each edited or remembered approval."""

    @cached_property
    def models_asked(self) -> dict[str, set[str | None]]:
        """Those that a run of each capability can reach, as far as that has been worked out."""
        return {}

    @cached_property
    def specs(self) -> JsonObject:
        return {id: capability.pinned for id, capability in self.capabilities.items()}

    @cached_property
    def settings(self) -> JsonObject:
        models = {id: model.model_dump(exclude_unset=True) for id, model in self.models.items()}
        return _storable(
            {
                "workspace": self.workspace,
                "mode": self.mode,
                "dry_run": self.dry_run,
                "models": models,
                "servers": {
                    id: {"spec": it.spec.model_dump(exclude_unset=True), "folder": it.folder}
                    for id, it in self.servers.items()
                },
                "system_prompt": self.system_prompt,
                "replay": self.recording and self.recording.path,
                "stubs": self.stubs,
                "bounds": self.bounds,
                "trajectory_dir": self.trajectory_dir,
                "approval_rule": self.approval_rule,
                "manifests": self.manifests,
                "skill_folders": self.skill_folders,
            }
        )

    @cached_property
    def text(self) -> str:
        return encode([self.specs, self.settings])


def _storable(settings: JsonObject) -> JsonObject:
    try:
        return dict(to_json(settings))
    except BadValue as error:
        remedy = "if that is a path, set PYTHONUTF8=1 or give its folder a name in UTF-8"
        raise ConfigError(f"{error}; {remedy}") from None


class SpecResolver:
    """Makes programs: from today's registry, or from what a journal pinned."""

    def __init__(self, host: RuntimeEnv) -> None:
        self._env = host
        self._revision = -1
        self._checked: dict[str, PinnedSpecs] = {}

    @cached_property
    def _recording(self) -> Playback | None:
        replay = self._env.config.replay
        return (
            replay if isinstance(replay, Playback) else Playback(Path(replay)) if replay else None
        )

    def today(self, id: str) -> PinnedSpecs:
        """Raises `ManifestError` if the check fails."""
        if self._revision != self._env.registry.revision:
            self._revision, self._checked = self._env.registry.revision, {}
        if id not in self._checked:
            self._checked[id] = self._build(id)
        return self._checked[id]

    def _build(self, id: str) -> PinnedSpecs:
        config, registry = self._env.config, self._env.registry
        registry.get(id)
        for stub in config.stubs:
            if not registry.find(stub) and stub.partition(".")[0] not in registry.entries.servers:
                hint = suggest(stub, registry.ids())
                raise ConfigError(f"there is a stub for the unknown capability '{stub}'{hint}")
        capabilities = reachable(id, registry.find)
        problems = [] if config.preflight_mode == "off" else registry.check(capabilities.values())
        if problems and config.preflight_mode == "error":
            raise ManifestError(problems)
        for problem in problems:
            log("warning", "check.problem", capability=id, problem=str(problem))
        return PinnedSpecs(
            capabilities=capabilities,
            models=registry.entries.model_specs(),
            servers=registry.entries.servers,
            workspace=self._env.workspace,
            mode=config.mode,
            dry_run=config.dry_run,
            system_prompt=config.system_prompt,
            recording=self._recording,
            stubs=tuple(config.stubs),
            manifests=tuple(map(str, registry.manifests)),
            skill_folders=tuple(registry.skill_folders),
            warnings=tuple(map(str, problems)),
            bounds=config.bounds,
            trajectory_dir=self._env.trajectory_dir,
            approval_rule=approval_rule(config) is not None,
        )

    def restore(self, state: RunState, *, latest: bool) -> PinnedSpecs:
        """Even with `latest` specs a run keeps its mode, so that a trial never turns real."""
        config, settings = self._env.config, state.settings
        if settings["mode"] == "bridge" and not config.backend:
            raise CapabilityNotFoundError(
                "this run reached its model through the host's `backend`; go on with it there"
            )
        if missing := set(settings["stubs"]) - config.stubs.keys():
            raise CapabilityNotFoundError(
                f"this run had stubs for {', '.join(sorted(missing))}; configure them to go on"
            )
        needs = state.queued and state.queued.needs
        code = {**vars(config), "workspace_root": callable(config.workspace_root)}
        if missing := {name for name in needs or () if not code[name]}:
            raise CapabilityNotFoundError(
                f"this run was started with {', '.join(sorted(missing))}; configure that to go on"
            )
        recording = self._recording or (settings["replay"] and Playback(Path(settings["replay"])))
        # The folder that a run began in, unless the host names one, or it may not be here.
        workspace = Path(settings["workspace"])
        if config.workspace_root or state.queued or (latest and not workspace.is_dir()):
            workspace = self._env.workspace
        if latest:
            today = self.today(state.started.capability)
            return replace(
                today,
                workspace=workspace,
                mode=settings["mode"],
                dry_run=settings["dry_run"],
                trajectory_dir=settings["trajectory_dir"] or today.trajectory_dir,
                approval_rule=settings.get("approval_rule") or today.approval_rule,
                recording=recording,
            )
        registry = self._env.registry
        registry.add_skill_folders(filter(Path.is_dir, map(Path, settings["skill_folders"])))
        folders = {id: server.folder for id, server in registry.entries.servers.items()}
        return PinnedSpecs(
            capabilities={id: registry.restore(id, pinned) for id, pinned in state.specs.items()},
            models={
                id: ModelSpec.model_validate(model) for id, model in settings["models"].items()
            },
            servers={
                id: Server(
                    McpServerSpec.model_validate(it["spec"]), folders.get(id, Path(it["folder"]))
                )
                for id, it in settings["servers"].items()
            },
            workspace=workspace,
            mode=settings["mode"],
            dry_run=settings["dry_run"],
            system_prompt=settings["system_prompt"],
            recording=recording,
            bounds=settings["bounds"],
        )

    def require_models(self, program: PinnedSpecs, id: str, *, priced: bool) -> None:
        """Raises `ConfigError` now, rather than after the first steps have had their effects."""
        if program.mode == "mock" or program.recording:
            return
        if id not in program.models_asked:
            stubs = self._env.config.stubs
            real = reachable(id, lambda id: None if id in stubs else program.capabilities.get(id))
            agents = (it.spec for it in real.values() if isinstance(it.spec, AgentSpec))
            program.models_asked[id] = {agent.model for agent in agents}
        for model in program.models_asked[id]:
            self._env.gateway.check(model, program.models, priced=priced)

    def refuse_secrets(self, program: PinnedSpecs) -> None:
        # A short key is often a plain word, standing in where a local server needs none.
        secrets = self._env.secrets(program.models, program.servers)
        if any(len(secret) >= 16 and secret in program.text for secret in secrets):
            raise ConfigError(
                "a spec or the system_prompt holds a configured key, and a run stores those; "
                "take it out, and read it from the environment or from `deps`"
            )
