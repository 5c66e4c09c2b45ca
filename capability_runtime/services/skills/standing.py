"""How a skill has fared, as its records tell it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from capability_runtime.specs.skills import SkillRecord


@dataclass(frozen=True, slots=True)
class SkillStats:
    uses: int
    """Runs that loaded the skill and have ended. A cancelled one is neither of the next two."""
    successes: int
    failures: int
    evidence: int
    """Further runs in which the same method was found."""


@dataclass(frozen=True, slots=True)
class SkillVerdict:
    """What the audit in the run `run_id` made of a skill."""

    name: str
    owner: str | None
    verdict: Literal["keep", "demote", "unclear"]
    reason: str
    demoted: bool
    run_id: str


def stats_of(records: Sequence[SkillRecord]) -> SkillStats:
    outcomes = [record.value for record in records if record.kind == "use"]
    evidence = sum(record.kind == "evidence" for record in records)
    return SkillStats(len(outcomes), outcomes.count("success"), outcomes.count("failed"), evidence)


def failures_in_a_row(records: Sequence[SkillRecord]) -> int:
    """Since it last succeeded, or was last given a status."""
    count = 0
    for record in reversed(records):
        if record.kind == "status" or (record.kind, record.value) == ("use", "success"):
            break
        count += (record.kind, record.value) == ("use", "failed")
    return count
