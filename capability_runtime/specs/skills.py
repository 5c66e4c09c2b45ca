"""Skills, the records kept about them, and the settings for learning new ones."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Annotated, Literal, TypeAlias

from pydantic import Field, PositiveFloat

from capability_runtime.errors import ConfigError
from capability_runtime.specs.base import Count, check_fields, explained
from capability_runtime.specs.values import JsonObject, clone

SkillStatus: TypeAlias = Literal["published", "draft"]
SkillSource: TypeAlias = Literal["authored", "learned"]
_Share: TypeAlias = Annotated[float, Field(ge=0, le=1)]


@dataclass(frozen=True, slots=True)
class Skill:
    """Instructions for a task, which an agent can load when it needs them.

    Raises `ConfigError` if the name or description is empty, or a field has the wrong type.
    """

    name: str
    description: str
    """When to use the skill. A model is shown this and the name."""
    body: str = ""
    """The instructions, which a model sees once it loads the skill."""
    title: str = ""
    tags: Sequence[str] = ()
    owner: str | None = None
    """The only owner whose runs may use it, if it belongs to one."""
    status: SkillStatus = "published"
    """Only published skills are offered to agents."""
    source: SkillSource = "authored"
    metadata: Mapping[str, str] = field(default_factory=dict)
    """For a learned skill: `run`, `path`, `confidence`, `created` and perhaps `session`."""
    fields: JsonObject = field(default_factory=dict)
    """Its file's other top-level keys, such as `license`. They are kept, and not acted on."""
    folder: Path | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        if not isinstance(self.tags, str):
            object.__setattr__(self, "tags", tuple(self.tags))
        check_fields(self, f"skill {self.name!r}: ", skip=("fields", "folder"))
        if not (self.name.strip() and self.description.strip()):
            raise ConfigError(f"skill {self.name!r} needs both a name and a description")

    def to_dict(self) -> JsonObject:
        """Return the skill as a JSON object."""
        return {name: getattr(self, name) for name in self.__slots__} | {
            "tags": list(self.tags),
            "metadata": dict(self.metadata),
            "fields": clone(self.fields),
            "folder": self.folder and str(self.folder),
        }

    @staticmethod
    def from_dict(data: JsonObject) -> "Skill":
        """Make a skill from the result of `to_dict`."""
        values: JsonObject = {**data, "folder": data.get("folder") and Path(data["folder"])}
        return Skill(**values)


@dataclass(frozen=True, slots=True)
class SkillRecord:
    """One fact about a skill. A later record with the same `kind` and `run_id` replaces it."""

    kind: Literal["use", "evidence", "audit", "status"]
    run_id: str
    value: str
    """A run's outcome, an audit's verdict, or the status that the skill was given."""
    at: float
    reason: str = ""


@dataclass(frozen=True, kw_only=True)
class SkillsConfig:
    """Where skills are found, and how new ones are learned. Raises `ConfigError` if invalid."""

    folders: Annotated[Sequence[str | PathLike[str]], explained("a list of paths")] = ()
    """Further folders of skills."""
    auto_approve: bool | Callable[[str | None], bool | Awaitable[bool]] = False
    """Whether learned skills are published at once, or a function of the owner that decides."""
    model: str | None = None
    """The model that extracts and audits skills. By default, the agent's or the runtime's."""
    timeout_s: PositiveFloat = 30.0
    """The most seconds for an extraction or an audit, retries included."""
    matches: Count = 3
    """How many skills an agent with `skills: auto` is offered."""
    min_confidence: _Share = 0.6
    """An extracted skill is kept only if the model's confidence in it is at least this."""
    min_similarity: _Share = 0.8
    """Two skills are duplicates if they have at least this share of their words in common."""
    demote_after: Count = 3
    """A learned skill is demoted after this many failed runs in a row."""

    def __post_init__(self) -> None:
        check_fields(self, "skills_config: ")
