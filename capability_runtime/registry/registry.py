"""The capabilities and models that a runtime knows, by id."""

from collections.abc import Callable, Iterable, Mapping
from functools import cache, partial
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from capability_runtime import errors
from capability_runtime.errors import CapabilityNotFoundError, ManifestError, Problem
from capability_runtime.registry.capability import Capability
from capability_runtime.registry.entries import AnySpec, Entries, Entry, SkillIndex, make_entry
from capability_runtime.registry.functions import spec_of
from capability_runtime.registry.importer import Importer
from capability_runtime.specs.capabilities import SPEC_KINDS
from capability_runtime.specs.limits import Limits
from capability_runtime.specs.values import JsonObject


class Registry:
    """The registered specs. Each change is atomic, and adds one to `revision`."""

    def __init__(
        self,
        builtins: Mapping[str, Callable[[], Callable[..., Any]]],
        skills: SkillIndex,
        limits: Limits,
    ) -> None:
        self.entries = Entries()
        self.manifests: list[Path] = []
        self.skill_folders: list[Path] = []
        self.revision = 0
        self._skills = skills
        self._limits = limits
        self._importer = Importer(builtins)
        self._files: set[Path] = set()
        # Made on first use, since reading a signature takes a millisecond.
        self._builtins = {
            f"builtin.{name}": cache(partial(self._builtin, name, load))
            for name, load in builtins.items()
        }

    def _builtin(self, name: str, load: Callable[[], Callable[..., Any]]) -> Capability:
        return Capability(spec_of(load()), self._importer, id=f"builtin.{name}")

    def register(self, items: Iterable[object], *, override: bool = False) -> None:
        new = Entries()
        for entry in (make_entry(_as_spec(item), self._importer) for item in items):
            if not override and (entry in new or entry in self.entries):
                raise errors.ConflictError(_taken(entry))
            new.add(entry)
        if problems := _unresolved(new):
            raise ManifestError(problems)
        self._add(new)

    def load(self, path: Path, *, strict: bool, override: bool = False) -> list[str]:
        """Load a manifest and return the new ids. With `strict`, the check's findings raise too."""
        from capability_runtime.registry.check import Check  # Jinja and YAML are slow to import
        from capability_runtime.registry.manifest import Manifest

        manifest = Manifest(path, self._importer, self._limits, set() if override else self._files)
        new = manifest.entries
        taken = [entry for entry in new if entry in self.entries and not override]
        problems = [*manifest.problems, *_unresolved(new)]
        problems += [entry.origin.problem(_taken(entry), (), key=True) for entry in taken]
        with self._skills.trying(manifest.skill_folders):
            check = Check(self.entries | new, self._builtins, self._skills, manifest.unreadable)
            found = check.problems(new)
        # An unknown callee alone is let through, as the host may be about to register it.
        if problems or (strict and len(found) > len(check.unknown_callees)):
            raise ManifestError(in_order([*problems, *found]))
        self.add_skill_folders(manifest.skill_folders)
        self._add(new)
        self._files |= manifest.files
        self.manifests = list(dict.fromkeys([*self.manifests, path.resolve()]))
        return list(new.capabilities)

    def add_skill_folders(self, folders: Iterable[Path]) -> None:
        for folder in folders:
            if folder not in self.skill_folders:
                self.skill_folders.append(folder)
                self._skills.add_folder(folder)

    def _add(self, new: Entries) -> None:
        self.entries |= new
        self.revision += 1

    def ids(self) -> list[str]:
        return [*self.entries.capabilities, *self._builtins]

    def find(self, id: str) -> Capability | None:
        return self._builtins[id]() if id in self._builtins else self.entries.capabilities.get(id)

    def get(self, id: str) -> Capability:
        if capability := self.find(id):
            return capability
        hint = errors.suggest(str(id), self.entries.capabilities)
        raise CapabilityNotFoundError(f"unknown capability '{id}'{hint}")

    def check(self, capabilities: Iterable[Capability]) -> list[Problem]:
        from capability_runtime.registry.check import Check

        known = self.entries
        entries: list[Entry] = [*capabilities, *known.models.values(), *known.servers.values()]
        return in_order(Check(known, self._builtins, self._skills).problems(entries))

    def restore(self, id: str, pinned: JsonObject) -> Capability:
        """Rebuild a capability that a run pinned. Its code is not stored, so it must be here."""
        current = self.find(id)
        # The project may have moved, or this may be another machine.
        if current and (current.pinned == pinned | {"folder": current.pinned["folder"]}):
            return current
        if current and id in self._builtins:
            return current
        fields, folder = dict(pinned["spec"]), pinned["folder"] and Path(pinned["folder"])
        if pinned["kind"] == "function" and "command" not in fields:
            if "run" not in fields:
                if not (current and current.code):
                    raise CapabilityNotFoundError(
                        f"this run needs the Python function '{id}'; "
                        "resume it in a program that has registered that function"
                    )
                fields["run"] = current.code.call
            elif current and current.pinned["spec"].get("run") == fields["run"]:
                folder = current.folder
            # What the run left at its default is not taken from today's decorator.
            defaults = {"idempotent": False, "read_only": False, "approval": False}
            fields = {**defaults, "approver": "operator", **fields}
        elif current and folder and not folder.is_dir():
            folder = current.folder
        for key in pinned["classes"]:  # a model's validators are code, and so today's
            if not (current and isinstance(getattr(current.spec, key), type)):
                raise CapabilityNotFoundError(
                    f"this run needs the pydantic {key} of '{id}'; "
                    "resume it in a program that has registered that capability"
                )
            fields[key] = getattr(current.spec, key)
        spec = SPEC_KINDS[pinned["kind"]].model_validate(fields)
        capability = Capability(spec, self._importer, id=id, folder=folder)
        if capability.problems:
            raise CapabilityNotFoundError(
                f"this run needs code that is missing: {capability.problems[0]}"
            )
        return capability


def reachable(id: str, find: Callable[[str], Capability | None]) -> dict[str, Capability]:
    """Return a capability and all that it is known to call, directly or not."""
    found, queue = {}, [id]
    for id in queue:
        if id not in found and (capability := find(id)):
            found[id] = capability
            queue += capability.spec.dependencies()
    return found


def _as_spec(item: object) -> AnySpec:
    if isinstance(item, AnySpec):
        return item
    if not callable(item) or isinstance(item, type):
        raise errors.ConfigError(f"cannot register {item!r}: give a spec or a function")
    try:
        return spec_of(item)
    except ValidationError:
        raise errors.ConfigError(
            f"{item!r} has no usable name; use function(..., id='name')"
        ) from None


def _unresolved(entries: Entries) -> list[Problem]:
    return [
        problem for capability in entries.capabilities.values() for problem in capability.problems
    ]


def _taken(entry: Entry) -> str:
    return f"'{entry.spec.id}' is already registered; choose another id, or pass override=True"


def in_order(problems: Iterable[Problem]) -> list[Problem]:
    return sorted(dict.fromkeys(problems), key=lambda p: (p.file or "", p.line or 0, p.column or 0))
