"""Statistics and verdicts on how a skill has performed."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from capability_runtime.specs.skills import SkillRecord


@dataclass(frozen=True, slots=True)
class SkillStats:
    """How often a skill was used, and how those runs ended."""

    uses: int
    """How many ended runs loaded it. A cancelled run is neither a success nor a failure."""
    successes: int
    failures: int
    evidence: int
    """How many further runs showed the same method."""


@dataclass(frozen=True, slots=True)
class SkillVerdict:
    """The result of auditing a skill. `run_id` is the audit's run."""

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
