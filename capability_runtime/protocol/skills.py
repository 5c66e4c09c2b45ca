"""Where learned skills live, with the record of how they have fared."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol, TypeAlias, runtime_checkable

from capability_runtime.errors import Problem
from capability_runtime.specs.skills import Skill, SkillRecord

SkillChange: TypeAlias = Callable[[Mapping[str, Skill]], Skill | None]


@dataclass(frozen=True, slots=True, eq=False)
class SkillListing:
    """Skills by name at one moment, and what was skipped because it could not be read."""

    skills: Mapping[str, Skill] = field(default_factory=dict)
    problems: Sequence[Problem] = ()

    def authored_names(self) -> set[str]:
        return {name for name, skill in self.skills.items() if skill.source == "authored"}


@runtime_checkable
class SkillStore(Protocol):
    """Each owner has skills and records apart, and `None` is one more owner: nobody.

    A method raises `StoreError` when it cannot do its work.
    """

    def names(self, *, shared: bool = False) -> set[str]:
        """Those of every owner's skills, or with `shared` of the authored ones that have no owner.

        It may block, since a manifest's check is not async.
        """

    async def owners(self) -> list[str]:
        """All that have had a skill or a record."""

    async def listing(self, owner: str | None) -> SkillListing:
        """Asked in every run, so it gives the very same object for as long as nothing changes."""

    async def change(self, owner: str | None, decide: SkillChange) -> Skill | None:
        """Saves and returns what `decide` makes of the owner's skills, unless that is `None`.

        No other writer, in any process, comes between the two. `decide` may be slow, so call it
        in a thread. Raises `ConflictError` if something that is not listed holds the name.
        """

    async def delete(self, owner: str | None, name: str) -> bool:
        """Removes a skill and that name's records. False if there was no such skill."""

    async def record(self, owner: str | None, name: str, record: SkillRecord) -> None:
        """The skill need not be in this store."""

    async def records(self, owner: str | None, name: str) -> list[SkillRecord]:
        """In the order in which they were last written."""


class RuntimeSkillStore(SkillStore, Protocol):
    """A store that a `Runtime` keeps its skills in."""

    async def erase(self, owner: str) -> None:
        """Remove an owner's skills, their records and their name."""

    async def erase_unowned_records(self) -> None:
        """Remove the records of runs that had no owner, and any copies of deleted skills."""
