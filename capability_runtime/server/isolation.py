"""Refuses to serve owners who would share one workspace or one browser."""

from collections.abc import Iterator

from capability_runtime import AgentSpec, ConfigError, Runtime
from capability_runtime.registry.capability import Capability

_WORKSPACE_TOOLS = ("capability_runtime.tools.files.", "capability_runtime.tools.shell.")
_SCREEN_TOOLS = "capability_runtime.tools.computer."


class Isolation:
    def __init__(self, runtime: Runtime, *, is_required: bool) -> None:
        self._config, self._registry = runtime.config, runtime._registry
        self._is_required = is_required
        self._checked_revision: int | None = None

    def check(self) -> None:
        """Raise `ConfigError` if owners would cross. It looks again after each registration."""
        if not self._is_required or self._checked_revision == self._registry.revision:
            return
        revision = self._registry.revision
        for capability in list(self._registry.entries.capabilities.values()):
            for problem in self._problems(capability):
                raise ConfigError(
                    f"{problem}, or pass shared_workspace=True to create_app "
                    "if all owners are meant to share it"
                )
        self._checked_revision = revision

    def _problems(self, capability: Capability) -> Iterator[str]:
        spec, computer = capability.spec, self._config.computer
        is_one_workspace = not callable(self._config.workspace_root)
        is_one_screen = computer is not None and not hasattr(computer, "for_owner")
        in_workspace = (
            "in one workspace, where each owner could reach the others' files; "
            "make RuntimeConfig.workspace_root a function of the owner"
        )
        if is_one_workspace and isinstance(spec, AgentSpec) and spec.attachments:
            yield f"'{capability.id}' reads attachments {in_workspace}"
        builtins = (id for id in spec.dependencies() if id.startswith("builtin."))
        for used in (capability, *map(self._registry.find, builtins)):
            if not (used and used.code):
                continue
            # By its code, since a built-in can be registered under any id.
            module = getattr(used.code.body, "__module__", None) or ""
            subject = f"'{capability.id}' " + ("works" if used is capability else f"uses {used.id}")
            if is_one_workspace and module.startswith(_WORKSPACE_TOOLS):
                yield f"{subject} {in_workspace}"
            if is_one_screen and module.startswith(_SCREEN_TOOLS):
                yield (
                    f"{subject} on one screen, where each owner could see the others' pages; "
                    "give RuntimeConfig.computer a for_owner method"
                )
