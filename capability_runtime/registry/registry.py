"""The capabilities and models that a runtime knows, by id."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from capability_runtime.errors import (
    CapabilityNotFoundError,
    ConfigError,
    ConflictError,
    ManifestError,
    Problem,
    suggest,
)
from capability_runtime.registry.capability import Capability, Origin
from capability_runtime.registry.functions import spec_of
from capability_runtime.registry.importer import Importer
from capability_runtime.specs.capabilities import SPEC_KINDS, CapabilitySpec
from capability_runtime.specs.limits import Limits
from capability_runtime.specs.models import ModelSpec
from capability_runtime.specs.values import JsonObject


class Registry:
    """A change is made whole or not at all, and adds one to `revision`."""

    def __init__(self, builtins: Mapping[str, Callable[..., Any]], limits: Limits) -> None:
        self.capabilities: dict[str, Capability] = {}
        self.models: dict[str, ModelSpec] = {}
        self.manifests: list[Path] = []
        self.revision = 0
        self._limits = limits
        self._importer = Importer(builtins)
        self._files: set[Path] = set()
        self._model_origins: dict[str, Origin] = {}
        self._builtins = {f"builtin.{name}": code for name, code in builtins.items()}
        self._builtins_in_use: dict[str, Capability] = {}

    def register(self, items: Iterable[object], *, override: bool = False) -> None:
        capabilities: dict[str, Capability] = {}
        models: dict[str, tuple[ModelSpec, Origin]] = {}
        for spec in map(_as_spec, items):
            table = models if isinstance(spec, ModelSpec) else capabilities
            known = self.models if isinstance(spec, ModelSpec) else self.capabilities
            if not override and (spec.id in table or spec.id in known):
                raise ConflictError(_taken(spec.id))
            if isinstance(spec, ModelSpec):
                models[spec.id] = (spec, Origin(f"model '{spec.id}'"))
            else:
                capabilities[spec.id] = Capability(spec, self._importer)
        if problems := [problem for new in capabilities.values() for problem in new.problems]:
            raise ManifestError(problems)
        self._add(capabilities, models)

    def load(self, path: Path, *, strict: bool, override: bool = False) -> list[str]:
        """With `strict`, what the check finds is an error too. Returns the ids that were added."""
        from capability_runtime.registry.check import Check
        from capability_runtime.registry.manifest import Manifest

        manifest = Manifest(path, self._importer, self._limits, set() if override else self._files)
        problems = manifest.problems
        if not override:
            origins = [
                new.origin for id, new in manifest.capabilities.items() if id in self.capabilities
            ]
            origins += [origin for id, (_, origin) in manifest.models.items() if id in self.models]
            problems += [origin.problem(_taken(origin.label), (), key=True) for origin in origins]
        models = self.models | {id: model for id, (model, _) in manifest.models.items()}
        check = Check(
            lambda id: manifest.capabilities.get(id) or self.find(id),
            [*self.ids(), *manifest.capabilities],
            models,
            manifest.unreadable,
        )
        found = check.problems(manifest.capabilities.values(), manifest.models.values())
        # An unknown callee alone is let through, as the host may be about to register it.
        if problems or (strict and len(found) > len(check.unknown_callees)):
            raise ManifestError(in_order([*problems, *found]))
        self._add(manifest.capabilities, manifest.models)
        self._files |= manifest.files
        self.manifests.append(path.resolve())
        return list(manifest.capabilities)

    def _add(
        self, capabilities: dict[str, Capability], models: dict[str, tuple[ModelSpec, Origin]]
    ) -> None:
        self.capabilities |= capabilities
        self.models = self.models | {id: model for id, (model, _) in models.items()}
        self._model_origins |= {id: origin for id, (_, origin) in models.items()}
        self.revision += 1

    def ids(self) -> list[str]:
        return [*self.capabilities, *self._builtins]

    def find(self, id: str) -> Capability | None:
        if id in self._builtins and id not in self._builtins_in_use:
            self._builtins_in_use[id] = Capability(
                spec_of(self._builtins[id]), self._importer, id=id
            )
        return self.capabilities.get(id) or self._builtins_in_use.get(id)

    def get(self, id: str) -> Capability:
        if capability := self.find(id):
            return capability
        raise CapabilityNotFoundError(f"unknown capability '{id}'{suggest(id, self.capabilities)}")

    def check(self, capabilities: Iterable[Capability]) -> list[Problem]:
        from capability_runtime.registry.check import Check

        models = [(model, self._model_origins[id]) for id, model in self.models.items()]
        return in_order(Check(self.find, self.ids(), self.models).problems(capabilities, models))

    def restore(self, id: str, pinned: JsonObject) -> Capability:
        """The capability that a run pinned. Its code is today's, and must be here."""
        today = self.find(id)
        if today and (today.pinned == pinned or id in self._builtins):
            return today
        fields, folder = dict(pinned["spec"]), pinned["folder"] and Path(pinned["folder"])
        if pinned["kind"] == "function" and "command" not in fields:
            if "run" not in fields:
                if not (today and today.code):
                    raise CapabilityNotFoundError(
                        f"this run needs the Python function '{id}'; "
                        "go on with it in a program that has registered that function"
                    )
                fields["run"] = today.code.call
            elif today and today.pinned["spec"].get("run") == fields["run"]:
                folder = today.folder  # the project may have moved
            fields = {"idempotent": False, "approval": False, **fields}  # not today's decorator's
        spec = SPEC_KINDS[pinned["kind"]].model_validate(fields)
        capability = Capability(spec, self._importer, id=id, folder=folder)
        if capability.problems:
            raise CapabilityNotFoundError(
                f"this run needs code that is missing: {capability.problems[0]}"
            )
        return capability


def reachable(id: str, find: Callable[[str], Capability | None]) -> dict[str, Capability]:
    """A capability, and all that it is known to call, however indirectly."""
    found, queue = {}, [id]
    for id in queue:
        if id not in found and (capability := find(id)):
            found[id] = capability
            queue += capability.spec.dependencies()
    return found


def _as_spec(item: object) -> CapabilitySpec | ModelSpec:
    if isinstance(item, CapabilitySpec | ModelSpec):
        return item
    if not callable(item) or isinstance(item, type):
        raise ConfigError(f"cannot register {item!r}: give a spec or a function")
    try:
        return spec_of(item)
    except ValidationError:
        raise ConfigError(f"{item!r} has no usable name; use function(..., id='name')") from None


def _taken(id: str) -> str:
    return f"'{id}' is already registered; choose another id, or pass override=True"


def in_order(problems: Iterable[Problem]) -> list[Problem]:
    return sorted(dict.fromkeys(problems), key=lambda p: (p.file or "", p.line or 0, p.column or 0))
